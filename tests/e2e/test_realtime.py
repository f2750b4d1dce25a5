# SPDX-License-Identifier: MIT
"""A real-time kernel that may interleave two runs of XDP on one CPU gets a warning."""

import pytest

from harness.process import run

UNAME = """
#include <string.h>
#include <sys/utsname.h>
int uname(struct utsname *host)
{
    *host = (struct utsname){ .sysname = "Linux", .release = RELEASE, .version = VERSION };
    return 0;
}
"""


@pytest.mark.unsanitized
@pytest.mark.parametrize("release, version, warned", [
    ("6.18.0-rt3", "#1 SMP PREEMPT_RT Debian", True),
    ("7.0.1", "#1 SMP PREEMPT_RT", True),
    ("6.9.2-rt5", "#1 SMP PREEMPT_RT", False),
    ("6.18.0", "#1 SMP PREEMPT_DYNAMIC", False),
])
@pytest.mark.sampled(every=5)
def test_run_and_check_warn(headgate, tmp_path, release, version, warned):
    run("cc", "-shared", "-fPIC", f'-DRELEASE="{release}"', f'-DVERSION="{version}"', "-xc", "-",
        "-o", tmp_path / "uname.so", input=UNAME)
    wrapper = ["env", f"LD_PRELOAD={tmp_path}/uname.so"]
    rules = headgate.write({"interfaces": headgate.interfaces, "rules": []})
    checked = headgate.cli("check", "--host", "-c", rules, wrapper=wrapper)
    log = headgate.start(wrapper=wrapper).log
    assert ["NEEDS_BH_LOCK" in text for text in (checked.stdout, log)] == [warned, warned]
