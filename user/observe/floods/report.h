/* SPDX-License-Identifier: MIT */
/* The result of `suggest --baseline` and `suggest --live`. docs/dev/suggest.md has the members. */
#pragma once

#include "base/json.h"
#include "observe/floods/diagnosis.h"

/*
 * Returns the advice, whose member "yaml" is a rules file that fits a screen of 80 by 24. Unless
 * @enforce, its rules only observe.
 */
json_t *report_floods(const struct diagnosis *diagnosis, bool enforce);
