"""Each kind of message gets its cause, whatever surrounds it. The messages are made up, in each program's format."""

import io
import json
import random
import re
from collections import Counter

import pytest

from tpv_oom.plugin.core.record import Cause
from tpv_oom.plugin.diagnosis.facts import AttemptFacts, Kill
from tpv_oom.plugin.diagnosis.judge import judge
from tpv_oom.plugin.diagnosis.signs import load_signs, required_literals
from tpv_oom.plugin.diagnosis.text import plain_tail, read_ends, read_output

HEAP = 'Exception in thread "main" java.lang.OutOfMemoryError: Java heap space'
CUDA = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3.00 GiB. GPU 0 has a total capacity of 8 GiB"
CANCEL = "slurmstepd: error: *** JOB 5 ON node1 CANCELLED AT 2025-01-02T03:04:05 ***"
TIME_LIMIT = "slurmstepd: error: *** JOB 5 ON node1 CANCELLED AT 2025-01-02T03:04:05 DUE TO TIME LIMIT ***"
PREEMPTION = "slurmstepd: error: *** JOB 5 ON node1 CANCELLED AT 2025-01-02T03:04:05 DUE TO PREEMPTION ***"
SLURM_KILL = "slurmstepd: error: StepId=5.batch exceeded memory limit (209715200 > 104857600), being killed"
SLURM_WARNING = "slurmstepd: error: Exceeded step memory limit at some point."
NO_THREAD = "java.lang.OutOfMemoryError: unable to create native thread: possibly out of memory"

MEMORY = {
    "c": "sorter: malloc failed: Cannot allocate memory",
    "c++": "terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc",
    "own allocator": "bigalloc32(8, 1e+09) failed",
    "after a progress meter": "merging 3 / 9 (worker 2) Allocation error( 900 x 900 )",
    "a thread's stack": "Could not start worker thread: Cannot allocate memory",
    "go thread": "runtime: failed to create new OS thread (have 2 already; errno=12)",
    "a wrapper that hides a kill": "An error was encountered while running pplacer.",
    "long after a refused command line": "tool: error: unrecognized arguments: -x\na\nb\nc\nstd::bad_alloc",
    "jvm heap": HEAP,
    "jvm frame named like a look-alike": f"{HEAP}\n\tat org.lab.StackOverflowGuard.run(StackOverflowGuard.java:7)",
    "jvm native": "# Native memory allocation (mmap) failed to map 4096000 bytes for committing reserved memory.\n"
    "#   This process has exceeded the maximum number of memory mappings (check /proc/sys/vm/max_map_count)",
    "python": '  File "count.py", line 3, in <module>\nMemoryError',
    "numpy": "MemoryError: Unable to allocate 15.9 GiB for an array with shape (46200, 46200) and data type float64",
    "python pool": "BrokenProcessPool: A process in the process pool was terminated abruptly while it was running",
    "python child": "CalledProcessError: Command 'align' died with <Signals.SIGKILL: 9>.",
    "r": "Error: cannot allocate vector of size 7.5 Gb\nExecution halted",
    "perl": "Out of memory!",
    "rust": "memory allocation of 4294967296 bytes failed",
    "go": "fatal error: runtime: out of memory",
    "node": "FATAL ERROR: Reached heap limit Allocation failed - JavaScript heap out of memory",
    "gfortran": "In file 'grid.f90', around line 12: Error allocating 8000000000 bytes",
    "ifort": "forrtl: severe (41): insufficient virtual memory",
    "pardiso": "PARDISO: numerical factorization ended with error = -2",
    "mumps": " ** ERROR RETURN ** FROM DMUMPS INFO(1)=  -13",
    "mpi": "mpirun noticed that process rank 3 with PID 77 on node n2 exited on signal 9 (Killed).",
    "shell": "tool_script.sh: line 9:  4242 Killed                  assemble reads.fq",
    "slurm cgroup": "slurmstepd: error: Detected 2 oom_kill events in StepId=5.batch.",
    "slurm polling": f"{SLURM_KILL}\n{CANCEL}",
    "slurm job limit": f"slurmstepd: error: Exceeded job memory limit\n{CANCEL}",
    "pbs": "=>> PBS: job killed: mem 2200000kb exceeded limit 2097152kb",
    "lsf": "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit.",
    "sge": 'job 5 exceeds job hard limit "h_vmem" of queue "all.q" (2.2 > limit:2.0) - sending SIGKILL',
    "htcondor": "Error from slot1@node1: Job has gone over cgroup memory limit of 2048 megabytes.",
    "kubernetes": "Reason: OOMKilled",
    "galaxy": "This job was terminated because it used more memory than it was allocated.",
    "torch on the cpu": "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 90000 bytes.",
    "tensorflow on the cpu": "OOM when allocating tensor with shape[9,9] on /device:CPU:0 by allocator cpu",
    "pinned host memory": "cudaHostAlloc returned out of memory",
    "node named gpu": "[gpu-node3:4242] out of memory",
    "environment named gpu": "/envs/tf-gpu/bin/sorter: out of memory",
    "trinity": "Error, cmd: index reads.fa died with ret: 9 at run.pl line 7.",
    "samtools": "samtools sort: couldn't allocate memory for bam_mem",
    "spades": "== Error ==  system call for: spades-core finished abnormally, OS return value: 12",
    "after advice on another limit": f"WARNING: vm.max_map_count is low\n{HEAP}",
    "a warning, then silence": "Warning: ran out of memory, trying a smaller table",
    "zsh": "zsh: killed     fold long.fa",
    "htcondor policy": "Job in status 2 put on hold by SYSTEM_PERIODIC_HOLD due to memory usage 4100000.",
    "dask": "distributed.nanny - WARNING - Worker exceeded 95% memory budget. Restarting\nKilledWorker: error in sum",
    "heap, misspelt": "The mapper has insuficient heap space",
    "gpu library's host pool": "FoldCudaHostPool: allocation failed",
    "relion": "ERROR:\nAllocate: No space left",
    "terabytes on the host": "MemoryError: Unable to allocate 2.00 TiB for an array with shape (524288, 524288)",
    "zsh in the background": "[2]  + 4242 killed     fold long.fa",
    "r fork": "Error in f(x) : bad value\nWarning message:\n  scheduled core 3 did not deliver a result",
    "r cluster": "Error in unserialize(node$con) : error reading from connection",
    "noun first": "Error: RAM is not sufficient for this index",
    "in a job that uses a gpu": "I runtime/gpu/gpu_device.cc:12] Created device GPU:0\nRunning on the GPU\nMemoryError",
    "after leaving the gpu": "Warning: GPU call failed, falling back to the CPU\nstd::bad_alloc",
    "long after a gpu error": "fold.cu:88: bad stream\n" + "working\n" * 4 + "std::bad_alloc",
    "host's own wording near gpu code": f"fold.cu:88: stopping\n{HEAP}",
}
GPU_MEMORY = {
    "xla, as an internal error": "XlaRuntimeError: INTERNAL: Failed to allocate 4096000 bytes for new constant",
    "pytorch": CUDA,
    "pytorch on rocm": "RuntimeError: HIP out of memory. Tried to allocate 2.00 GiB",
    "tensorflow": "ResourceExhaustedError: OOM when allocating tensor with shape[9,9] by allocator GPU_0_bfc",
    "jax": "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9000000 bytes.",
    "cupy": "OutOfMemoryError: Out of memory allocating 8,000,000 bytes (allocated so far: 512 bytes).",
    "cuda": "fold.cu:88: cudaErrorMemoryAllocation",
    "cublas": "RuntimeError: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate(handle)",
    "rmm": "MemoryError: std::bad_alloc: out_of_memory: CUDA error at: pool.hpp:10",
    "rmm in a jvm": "java.lang.OutOfMemoryError: Could not allocate native memory: std::bad_alloc: RMM failure at: x",
    "rocm": "HSA_STATUS_ERROR_OUT_OF_RESOURCES",
    "opencl": "clEnqueueNDRangeKernel failed: CL_MEM_OBJECT_ALLOCATION_FAILURE",
    "opencl buffer": "clCreateBuffer failed: CL_INVALID_BUFFER_SIZE",
    "oneapi": "Native API returns: UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY",
    "own words": "The GPU memory for the index could not be allocated",
    "no device fits": "error: no CUDA device with enough free memory",
    "then killed": f"{CUDA}\nKilled",
    "gpu source on the next line": "ERROR: out of memory in grid.h at line 4\nin: /src/fold/cuda/checks.h, line 9",
    "gpu source on the line before": "check failed at fold.cu:88\nout of memory",
    "gpu namespace": "Error in void fold::gpu::Pool::grow()\ncould not allocate the pool",
    "quoted transfer": "    model = model.cuda()\nRuntimeError: out of memory",
    "exception's name": "terminate called after throwing an instance of 'fold::device_memory_allocation_exception'",
    "check in an allocator": "assertion 'err == cudaSuccess' failed in void* Pool::allocBlock(size_t)",
    "skipped batch": "WARNING: ran out of memory, skipping batch\n1 input was not predicted",
    "cudnn workspace": "RuntimeError: Unable to find a valid cuDNN algorithm to run convolution",
    "openacc": "Out of memory allocating 800000 bytes of device memory",
    "device first": "Error: device 1 ran out of memory",
    "device last": "Error: memory allocation failed on GPU 1",
    "numbered device": "Error: GPU 1 memory allocation failure",
    "accelerator": "ERROR: Insufficient memory on accelerator",
    "stated need": "The model needs 20 GB of GPU memory, but only 8 GB are free",
    "does not fit": "error: the volume does not fit on the GPU",
    "device heap": "Error: out of device heap memory",
    "gpu source by its name": "ERROR (train:Grow():cuda-pool.cc:40) Memory allocation failure",
    "gpu source with a guess": "ERROR (cu-pool.cc:40) Failed to allocate 9000 bytes. Possibly too little memory",
    "pyopencl": "MemoryError: clEnqueueReadBuffer failed: mem object allocation failure",
    "vulkan": "vkAllocateMemory failed -2",
    "class's name": "FoldCudaPool: allocation failed",
    "device's limit": "CUDA device 1 reached memory limit while trying to allocate 9000 bytes",
    "one word": "org.lab.RetryOOM: GPU OutOfMemory",
    "then a device fault": "Match: out of memory\nMatch: an illegal memory access was encountered",
}
WALLTIME = {
    "slurm": TIME_LIMIT,
    "slurm, then the kill": f"{TIME_LIMIT}\n{CANCEL}\nKilled",
    "pbs": "=>> PBS: job killed: walltime 3620 exceeded limit 3600",
    "moab": "Job deleted at request of root@head\nMOAB_INFO:  job exceeded wallclock limit",
    "lsf": "TERM_RUNLIMIT: job killed after reaching LSF run time limit.",
    "sge": "job 5.1 exceeded hard wallclock time - initiate terminate method",
    "htcondor": "The job exceeded allowed execute duration of 1:00:00",
    "kubernetes": "Job was active longer than specified deadline",
    "galaxy": "This job was terminated because it ran longer than the maximum allowed job run time.",
    "own words": "The job was stopped due to the wall clock limit",
    "shell": "tool_script.sh: line 9: 4242 CPU time limit exceeded (core dumped) fold",
}
OTHER = {
    "request refused": "sbatch: error: memory limit of this partition exceeded",
    "plain error": "ValueError: column 3 is not a number",
    "threads": NO_THREAD,
    "slurm's salloc": "salloc failed",
    "disk space": "posix_fallocate(3, 0, 4096) failed",
    "resources": "Resource allocation failed",
    "a refused command line": "Command line argument error: no such database\nThe search ran out of memory",
    "openmp threads": "OMP: Error #34: System unable to allocate necessary resources for OMP thread:",
    "processes": "bash: fork: retry: Resource temporarily unavailable",
    "stack": "Error: C stack usage  7971092 is too close to the limit",
    "shared memory": "ERROR: bus error in worker. This might be caused by insufficient shared memory (shm).",
    "disk": "sort: failed to allocate space in /scratch: No space left on device",
    "segfault": "address 0x10, cause 'memory not mapped'\nSegmentation fault (core dumped)",
    "segfault with a guess": "Segmentation fault\nwrapper: the aligner died, perhaps of the OOM killer",
    "heap corruption": "malloc(): memory corruption",
    "exabytes": "MemoryError: Unable to allocate 8.00 EiB for an array with shape (2, 2) and data type int8",
    "wrapped size": "memory allocation of 18446744073709551600 bytes failed",
    "negative size": "Not enough memory, allocation of -2147483648 bytes failed",
    "absurd total": "Error: can't allocate enough memory for the matrix: 9000000GB required.",
    "array limit": "java.lang.OutOfMemoryError: Requested array size exceeds VM limit",
    "slurm warning": SLURM_WARNING,
    "slurm job warning": "slurmstepd: error: Exceeded job memory limit at some point.",
    "cancel": f"{CANCEL}\nKilled",
    "cancel after a warning": f"{SLURM_WARNING}\n{CANCEL}",
    "cancel after a shortage": f"{CUDA}\n{CANCEL}",
    "preemption": f"{PREEMPTION}\nKilled",
    "preemption after a shortage": f"{HEAP}\n{PREEMPTION}",
    "lsf owner": "TERM_OWNER: job killed by owner.\nExited with exit code 137.",
    "eviction for disk": "The node was low on resource: ephemeral-storage.\nExit Code: 137",
    "file name": "cat: out_of_memory.txt: No such file or directory",
    "folder name": "ls: /data/out-of-memory: Permission denied",
    "option": "error: unknown option --out-of-memory",
    "jvm option": "Picked up _JAVA_OPTIONS: -XX:+ExitOnOutOfMemoryError\nError: no input",
    "usage": "  --lean    for when you run out of memory\nerror: no input",
    "advice": "If you run out of memory, use fewer threads.\nerror: no input",
    "quoted source": "    except MemoryError:\nKeyError: 'chr1'",
    "quoted raise": "    raise Problem('out of memory' if full else 'bad header')\nProblem: bad header",
    "container state": '"OOMKilled": false,',
    "cgroup counter": "oom_kill_disable 0\noom_kill 0",
    "survived warning": "Warning: out of memory, falling back to disk\nError: no such sample",
    "memory query": "Cannot get memory information for device 0",
    "no driver": "cudaMalloc failed: CUDA driver version is insufficient for CUDA runtime version",
    "gpu fault": "RuntimeError: CUDA error: an illegal memory access was encountered",
    "forecast": "This box will probably run out of memory on the GPU.\nERROR: unknown error",
    "absurd size on the next line": "CudaPool out of memory\n[requestedSpace: 9223372036854775808 B]",
    "terabytes on a gpu": "CUDA out of memory. Tried to allocate 2048.00 GiB",
    "unsupported allocation": "failed to allocate: cudaMalloc() returned cudaErrorNotSupported",
    "request for nothing": "GPU ran out of memory when allocating 0. Stopping.",
    "system v shared memory": "index: Cannot allocate memory\nfatal error from shmget()",
    "cudnn, then another error": "Unable to find a valid cuDNN algorithm\nOSError: libcudnn.so.8 not found",
    "r worker's own error": "Error in f(x) : bad value\n  scheduled core 3 encountered error in user code",
    "r worker's segfault": "*** caught segfault ***\n  scheduled core 3 did not deliver a result",
}
MESSAGES = {Cause.MEMORY: MEMORY, Cause.GPU_MEMORY: GPU_MEMORY, Cause.WALLTIME: WALLTIME, Cause.OTHER: OTHER}
CASES = [(cause, text) for cause, texts in MESSAGES.items() for text in texts.values()]
CASE_NAMES = [f"{cause.value}: {name}" for cause, texts in MESSAGES.items() for name in texts]


def of(output, **facts):
    return judge(AttemptFacts(tool_streams=(output,), **facts))


@pytest.mark.parametrize(("cause", "text"), CASES, ids=CASE_NAMES)
def test_a_message_gets_its_cause(cause, text):
    assert of(text, exit_code=1).cause is cause


@pytest.mark.parametrize(
    ("exit_code", "cause"),
    [
        *((code, Cause.MEMORY) for code in (137, -9, 247)),
        *((code, Cause.WALLTIME) for code in (152, -24)),
        *((code, Cause.OTHER) for code in (None, 0, 1, 134, 139, 143)),
    ],
)
def test_a_silent_job_is_judged_by_its_exit_code(exit_code, cause):
    assert of("", exit_code=exit_code).cause is cause


@pytest.mark.parametrize(
    "reason",
    [
        CANCEL,
        PREEMPTION,
        "slurmstepd: error: *** STEP 5.0 ON node1 CANCELLED AT 2025-01-02T03:04:05 ***",
        "timeout: sending signal KILL to command 'fold'",
        "rank 2: Segmentation fault",
        "write: No space left on device",
    ],
)
def test_a_sigkill_with_another_explanation_is_not_memory(reason):
    assert of(reason, exit_code=137).cause is Cause.OTHER


def test_an_old_lookalike_does_not_explain_a_sigkill():
    assert of("cache: Too many open files\n" + "working\n" * 50, exit_code=137).cause is Cause.MEMORY


@pytest.mark.parametrize(
    ("output", "facts", "cause"),
    [
        (CUDA, {"tool_says_memory": True}, Cause.GPU_MEMORY),
        (CUDA, {"exit_code": 137}, Cause.GPU_MEMORY),
        (CUDA, {"kill": Kill(Cause.WALLTIME, "")}, Cause.GPU_MEMORY),
        (CUDA, {"kill": Kill(Cause.MEMORY, "")}, Cause.MEMORY),
        (CUDA, {"job_streams": (SLURM_KILL,)}, Cause.MEMORY),
        (HEAP, {"kill": Kill(Cause.WALLTIME, "")}, Cause.WALLTIME),
        (HEAP, {"kill": Kill(None, "This job failed because it was cancelled by an administrator.")}, Cause.OTHER),
        (CANCEL, {"kill": Kill(Cause.MEMORY, "")}, Cause.MEMORY),
        (CANCEL, {"kill": Kill(Cause.WALLTIME, "")}, Cause.WALLTIME),
        (OTHER["exabytes"], {"tool_says_memory": True}, Cause.OTHER),
        (OTHER["exabytes"], {"kill": Kill(Cause.WALLTIME, "")}, Cause.WALLTIME),
        ("Killed", {"exit_code": 137, "kill": Kill(Cause.WALLTIME, "")}, Cause.WALLTIME),
        ("table full", {"tool_says_memory": True}, Cause.MEMORY),
        ("", {"kill": Kill(None, "job exceeded a memory limit")}, Cause.MEMORY),
        ("Warning: out of memory", {"exit_code": 0}, Cause.OTHER),
    ],
)
def test_evidence_is_weighed_in_order(output, facts, cause):
    assert of(output, **facts).cause is cause


@pytest.mark.parametrize(
    ("text", "needed_gb"),
    [
        (MEMORY["numpy"], 15.9),
        (MEMORY["r"], 7.5),
        (MEMORY["rust"], 4),
        ("Failed to allocate 10 GB", 10e9 / 2**30),
        ("Failed to allocate 2,147,483,648 bytes", 2),
        ("Not enough memory.\nThis index needs at least 24 GiB.", 24),
        ("cannot allocate 64 GiB\ncannot allocate 2 GiB", 2),
        (f"{MEMORY['r']}\n{SLURM_KILL}", 7.5),
        (HEAP, None),
        (CUDA, None),
        ("Warning: could not allocate 64 GiB", None),
        ("Error: cannot allocate vector of size 0.0 Gb", None),
    ],
)
def test_the_stated_need_is_a_lower_bound_in_gib(text, needed_gb):
    assert of(text, exit_code=1).needed_gb == pytest.approx(needed_gb)


def progress(rng, lines):
    return "".join(f"chunk {rng.randrange(10**6)} of sample S{rng.randrange(99)} done\n" for _ in range(lines))


def coloured(text, rng):
    return "".join(f"\x1b[{rng.randrange(108)}m{c}\x1b[0m" if rng.random() < 0.2 else c for c in text).encode()


def with_invalid_utf8(text, rng):
    return b"".join(c.encode() + (b"\xff" if rng.random() < 0.1 else b"") for c in text)


DISGUISES = {
    "noise": lambda text, rng: (progress(rng, 3000) + text).encode(),
    "colour": coloured,
    "crlf": lambda text, rng: text.replace("\n", "\r\n").encode(),
    "progress bar": lambda text, rng: (progress(rng, 50) + text).replace("\n", "\r").encode(),
    "binary": lambda text, rng: rng.randbytes(70_000) + b"\n" + text.encode(),
    "invalid utf-8": with_invalid_utf8,
    "utf-16": lambda text, rng: text.encode("utf-16"),
    "utf-16, big-endian and long": lambda text, rng: (progress(rng, 1500) + text).encode("utf-16-be"),
    "endless line": lambda text, rng: rng.choice([b"ACGT", b".", b"= "]) * 200_000 + b"\n" + text.encode(),
}


@pytest.mark.parametrize("name", DISGUISES)
def test_a_disguised_message_gets_the_same_answer(name):
    rng = random.Random(name)
    for _, text in rng.sample(CASES, 30):
        assert of(DISGUISES[name](text, rng), exit_code=1) == of(text, exit_code=1), text


@pytest.mark.parametrize("padding", range(0, 1000, 97))
def test_a_message_is_found_anywhere_in_one_endless_line(padding):
    diagnosis = of(f"{'A' * 10**6} {MEMORY['rust']} {'C' * (3000 + padding)}")
    assert (diagnosis.cause, diagnosis.needed_gb) == (Cause.MEMORY, 4)
    assert MEMORY["rust"] in diagnosis.evidence


def test_evidence_is_short_plain_text_whatever_the_output():
    rng = random.Random(1)
    parts = [text.encode() for _, text in CASES] + [b"\x1b]0;title\x07", b"\x1b[2J", b"\t", "\u202e".encode()] * 20
    for _ in range(150):
        output = b"".join(rng.choice(parts) + rng.randbytes(rng.randrange(200)) for _ in range(5))
        evidence = of(output).evidence
        assert 0 < len(evidence) <= 200
        assert evidence.isprintable()


def test_only_the_ends_of_a_long_stream_count():
    filler = progress(random.Random(2), 3000)
    assert of(f"{HEAP}\n{filler}").cause is Cause.MEMORY
    assert of(f"{filler}{HEAP}\n{filler}").cause is Cause.OTHER


class Pipe(io.BytesIO):
    def seekable(self):
        return False


@pytest.mark.parametrize("size", [0, 100, 65_535, 65_536, 65_537, 65_538, 65_539, 3_000_000])
def test_a_file_and_a_pipe_give_the_same_ends(size, tmp_path):
    data = random.Random(size).randbytes(size)
    (tmp_path / "log").write_bytes(data)
    expected = data if size <= 65_537 else data[:8192] + b"\n" + data[-57_344:]
    assert read_ends(tmp_path / "log") == read_ends(Pipe(data)) == expected


def test_a_files_ends_are_read_as_text_that_a_database_can_store(tmp_path):
    (tmp_path / "log").write_bytes("größe\0\n".encode() + bytes(10**6) + b"\xffdone")
    assert read_output(tmp_path / "log") == "größe\n\ndone"


def test_the_middle_of_a_file_is_never_read():
    sizes = []

    class Counting(io.BytesIO):
        def read(self, size=-1):
            block = super().read(size)
            sizes.append(len(block))
            return block

    read_ends(Counting(bytes(10**7)))
    assert sum(sizes) < 128 * 1024


def test_a_plain_tail_is_clean_and_within_its_limit():
    assert plain_tail(b"\x1b[31mone\r\ntwo\t\xffdone\x00") == "one\ntwo done"
    assert plain_tail(b"start" + b"\x1b[31mx" * 2000) == "x" * 2000


def test_every_bundled_pattern_compiles_and_needs_some_text():
    for patterns in load_signs().bundled.values():
        for pattern in patterns:
            assert not pattern.compiled.search(""), pattern.pattern


def test_looking_for_the_literal_first_loses_no_match():
    lines = [line for _, text in CASES for line in text.splitlines()]
    for patterns in load_signs().bundled.values():
        for pattern in patterns:
            for line in filter(pattern.compiled.search, lines):
                assert any(literal in line.lower() for literal in pattern.literals)


@pytest.mark.parametrize(
    ("pattern", "literals"),
    [
        ("Out of (?:ram|swap space)", ("out of ",)),
        ("colou?r", ("colo",)),
        (r"a\.bc\d+", ("a.bc",)),
        ("a (?:one|other)", ("one", "other")),
        ("(?:maybe)?(?!never)so", ("so",)),
    ],
)
def test_the_required_literals_are_the_longest_certain_texts(pattern, literals):
    assert required_literals(pattern) == literals


def test_every_match_of_a_random_pattern_holds_one_of_its_literals():
    rng = random.Random(3)

    def sequence(depth):
        return "".join(atom(depth) + rng.choice(["", "", "", "?", "*", "+", "{0,2}", "+?"]) for _ in range(2))

    def atom(depth):
        if depth and rng.random() < 0.4:
            branches = "|".join(sequence(depth - 1) for _ in range(rng.randint(1, 2)))
            return rng.choice(["(", "(?:", "(?!", "(?="]) + branches + ")"
        return rng.choice(["a", "ab", "bca", "[ab]", r"\w", "."])

    for _ in range(500):
        pattern = sequence(2)
        texts = ["".join(rng.choices("abc", k=rng.randrange(7))) for _ in range(30)]
        for text in filter(re.compile(pattern).search, texts):
            assert any(literal in text for literal in required_literals(pattern)), (pattern, text)


def test_the_reference_failures_meet_the_accuracy_goal(reference_data):
    cases = [json.loads(line) for line in (reference_data / "failures.jsonl").read_text().splitlines()]
    labels = Counter(case["cause"] for case in cases)
    pairs = Counter((case["cause"], of(case["stderr"], exit_code=case["exit_code"]).cause.value) for case in cases)
    shortages, rest = ("memory", "gpu_memory"), ("walltime", "other")
    for cause in shortages:
        assert pairs[cause, cause] >= 0.85 * labels[cause] > 0
    assert sum(pairs[label, cause] for label in rest for cause in shortages) <= 0.1 * sum(map(labels.get, rest))


def test_real_programs_raise_no_false_alarm_and_a_shortage_that_is_told_is_found(reference_data):
    cases = [json.loads(line) for line in (reference_data / "made-failures.jsonl").read_text().splitlines()]
    for case in cases:
        failure = AttemptFacts(exit_code=case["exit_code"], tool_streams=(case["stderr"], case["stdout"]))
        is_told = case["how"] in ("sigkill; plain", "sigkill; 2>&1", "-Xmx; plain", "-Xmx; 2>&1")
        if case["cause"] == "other" or is_told:
            assert judge(failure).cause.value == case["cause"], case["command"]
