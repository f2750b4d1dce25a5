/* SPDX-License-Identifier: MIT */
/* Says in sentences what a finding is. Each function appends to @out, and writes only ASCII. */
#pragma once

#include <stdio.h>

#include "observe/floods/remedy.h"

/* Formats a share. One above nothing is never rounded down to it. */
struct text share_text(double fraction);

/* Says what arrives, and either why it is a flood or why it gets no rule. */
void say_finding(FILE *out, const struct finding *finding);

/* Says nothing if the rule has no pattern. */
void say_payload(FILE *out, const struct finding *finding);

/* Names at most @most services. */
void say_harm(FILE *out, const struct finding *finding, size_t most);
