"""Real programs that really hit a small limit. Each is skipped where it is not installed."""

import shlex
import shutil
import subprocess
import sys

import pytest

from tpv_oom.plugin.core.record import Cause
from tpv_oom.plugin.diagnosis.facts import AttemptFacts
from tpv_oom.plugin.diagnosis.judge import judge

SMALL = "ulimit -v 200000;"
PYTHON = shlex.quote(sys.executable)
JAVA = "java -Xmx48m -XX:+UseSerialGC -XX:-UsePerfData Main.java"


def java(body):
    return {"Main.java": f"class Main {{ public static void main(String[] a) {{ {body} }} }}"}


def cpp(body):
    return {"main.cpp": f"#include <vector>\nint main(int n, char**) {{ {body} }}"}


PROGRAMS = {
    "python": ("bash", {}, f"{SMALL} {PYTHON} -c 'bytearray(300_000_000)'", Cause.MEMORY),
    "python recursion": ("bash", {}, f"{PYTHON} -c 'f = lambda: f(); f()'", Cause.OTHER),
    "perl": ("perl", {}, f"{SMALL} perl -e '$n = 300e6; $s = q(x) x $n'", Cause.MEMORY),
    "bash": ("bash", {}, "ulimit -v 30000; bash -c 'printf -v s %60000000s x'", Cause.MEMORY),
    "dd": ("dd", {}, f"{SMALL} dd if=/dev/zero of=/dev/null bs=300M count=1", Cause.MEMORY),
    "xz": ("xz", {}, f"{SMALL} echo x | xz -9 -T1 >/dev/null", Cause.MEMORY),
    "r": ("Rscript", {}, "R_MAX_VSIZE=100Mb Rscript -e 'x <- numeric(3e7)'", Cause.MEMORY),
    "node": ("node", {}, "node --max-old-space-size=16 -e 'a=[]; for(i=0;i<4e6;i++) a.push({i})'", Cause.MEMORY),
    "java": ("javac", java("long[] x = new long[20_000_000];"), JAVA, Cause.MEMORY),
    "java array limit": ("javac", java("byte[] x = new byte[Integer.MAX_VALUE];"), JAVA, Cause.OTHER),
    "java stack": ("javac", java("main(a);"), JAVA, Cause.OTHER),
    "c++": ("g++", cpp("std::vector<char> v(300000000);"), f"g++ main.cpp; {SMALL} ./a.out", Cause.MEMORY),
    "c++ negative size": ("g++", cpp("std::vector<char> v(-n);"), f"g++ main.cpp; {SMALL} ./a.out", Cause.OTHER),
    "silent sigkill": ("bash", {}, "kill -KILL $$", Cause.MEMORY),
    "hidden sigkill": ("bash", {}, "bash -c 'kill -KILL $$'; exit 1", Cause.MEMORY),
    "segfault": ("bash", {}, "bash -c 'kill -SEGV $$'; exit $?", Cause.OTHER),
    "cpu limit signal": ("bash", {}, "bash -c 'kill -XCPU $$'; exit $?", Cause.WALLTIME),
    "full disk": ("bash", {}, "echo x >/dev/full", Cause.OTHER),
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
@pytest.mark.parametrize(("program", "files", "script", "cause"), PROGRAMS.values(), ids=PROGRAMS)
def test_a_real_failure_gets_its_cause(tmp_path, program, files, script, cause):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    for name, source in files.items():
        (tmp_path / name).write_text(source)
    command = ["bash", "-c", f"ulimit -c 0; export LC_ALL=C; {script}"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert result.returncode not in (0, 126, 127), result.stderr
    failure = AttemptFacts(exit_code=result.returncode, tool_streams=(result.stderr, result.stdout))
    assert judge(failure).cause is cause, result.stderr
