/* SPDX-License-Identifier: MIT */
/* Works out what a rule would cost the clients of each service, by trying it on calm traffic. */
#pragma once

#include "observe/floods/remedy.h"

/* Fills in the harms of @finding, which has a rule, with the worst first. */
void estimate_harm(struct finding *finding, const struct traffic *calm);
