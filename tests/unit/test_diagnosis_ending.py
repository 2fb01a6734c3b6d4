"""What ended the job outweighs what came before. The lines are made up, in the formats of the programs' sources."""

import random

import pytest

from tpv_oom.plugin.core.record import Cause
from tpv_oom.plugin.diagnosis.facts import AttemptFacts, Kill
from tpv_oom.plugin.diagnosis.judge import judge

MEMORY, GPU, TIME, OTHER = Cause.MEMORY, Cause.GPU_MEMORY, Cause.WALLTIME, Cause.OTHER
HEAP = "java.lang.OutOfMemoryError: Java heap space"
CUDA = "RuntimeError: CUDA out of memory. Tried to allocate 3.00 GiB"
TF_WARNING = "failed to allocate 3.00G (3221225472 bytes) from device: CUDA_ERROR_OUT_OF_MEMORY"
WORK = "processed 5000 reads\n"
BAD_INPUT = ["KeyError: 'chr1'", "Error: unknown column 'depth'", "fold: error: unrecognized arguments: -q"]
FALLOUT = [
    "CalledProcessError: Command 'fold' returned non-zero exit status 1.",
    "FileNotFoundError: [Errno 2] No such file or directory: 'fold.out'",
    "[E::read] truncated file",
    "ValueError: could not convert string to float: ''",
    "TypeError: 'NoneType' object is not iterable",
    "ValueError: fold ended with exit code 1",
    "sort: error: unknown format on standard input",
    "Error: 1 of 40 jobs failed",
]
SHORTAGES = [(HEAP, MEMORY), ("MemoryError", MEMORY), ("line 3: 77 Killed  fold", MEMORY), (CUDA, GPU)]


def of(*streams):
    return judge(AttemptFacts(exit_code=1, tool_streams=streams))


@pytest.mark.parametrize(("shortage", "cause"), SHORTAGES)
def test_only_an_error_with_its_own_cause_outweighs_a_shortage_that_was_outlived(shortage, cause):
    rng = random.Random(shortage)
    for error in BAD_INPUT + FALLOUT:
        work = WORK * rng.randrange(1, 200)
        assert of(f"{shortage}\n{work}{error}").cause is (OTHER if error in BAD_INPUT else cause), error
        assert of(f"{shortage}\n{error}").cause is cause, error
        assert of(f"{error}\n{work}{shortage}").cause is cause, error


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("could not allocate the cache\nKeyError: 'chr1'", OTHER),
        (f"{CUDA}\nFalling back to the CPU\nError: cannot open model.pt", OTHER),
        (f"{CUDA}\nFalling back to the CPU\nKilled", MEMORY),
        (f"{CUDA}\nTry using the CPU instead\nError: the run failed", GPU),
        (f"{CUDA}\n{WORK}numpy._ArrayMemoryError: no room", MEMORY),
        (f"{CUDA}\n{WORK}=>> PBS: job killed: walltime 70 exceeded limit 60", TIME),
        (f"{HEAP}\nRetrying with 2 threads\n{HEAP}\nError: giving up", MEMORY),
        (f"{TF_WARNING}\nInternalError: Blas GEMM launch failed", GPU),
        (f"{TF_WARNING}\nValueError: shapes differ", OTHER),
        ("No result. Not enough GPU memory? Unknown backend gpu", OTHER),
        ("No result. Not enough GPU memory? RESOURCE_EXHAUSTED: Out of memory", GPU),
        ("fold: command not found\nA failure here is usually caused by a lack of memory.", OTHER),
        ("mmap with huge pages failed: Cannot allocate memory\nno reads in input", OTHER),
        ("failed to allocate the index: Permission denied", OTHER),
        (f"{HEAP}\ncat: /sys/fs/cgroup/memory.peak: Permission denied", MEMORY),
        ("CUDA driver version is insufficient, so the CPU is used\nKilled", MEMORY),
        ("[TRT] [E] Error Code 2: OutOfMemory", GPU),
        ("[TRT] [E] Error Code 2: OutOfMemory\n[TRT] [W] Skipping tactic 3\nError: no input named x", OTHER),
        ("read: could not allocate labels to -20000", OTHER),
        ("makedb: mdb_env_open: Cannot allocate memory", OTHER),
        ('File "run.py", line 3, in retry_if_out_of_memory\nOSError: bad header', OTHER),
        ("ERROR: out of memory in /src/gpu_tools/pool.h at line 7", GPU),
        ('File "/env/cupy/fft/plan.py", line 7, in make\nplan = Plan(shape)\nMemoryError', GPU),
    ],
)
def test_a_message_is_read_with_what_follows_it(output, cause):
    assert of(output).cause is cause


def test_an_error_on_one_stream_outweighs_a_warning_on_the_other():
    warning = "Warning: not enough memory for the fast index"
    assert of("", warning).cause is MEMORY
    assert of("Error: cannot open reads.fq", warning).cause is OTHER


def event(number, title, *lines):
    return f"{number:03} (7.000.000) 2025-01-02 03:04:05 {title}\n" + "".join(f"\t{line}\n" for line in lines) + "...\n"


def held(reason, code, subcode=0):
    return RUNS + event(12, "Job was held.", reason, f"Code {code} Subcode {subcode}")


def policy(expression):
    return held(f"The system macro SYSTEM_PERIODIC_HOLD expression '{expression}' evaluated to TRUE", 26)


RUNS = event(1, "Job executing on host: <127.0.0.1:9618>") + event(6, "Image size", "900  -  MemoryUsage of job (MB)")
HELD_FOR_MEMORY = held("Job has gone over cgroup memory limit of 900 megabytes.", 34, 102)
SCHEDULERS = {
    "held for memory": (HELD_FOR_MEMORY, MEMORY),
    "held for memory in other words": (held("Over the slot's size", 34, 102), MEMORY),
    "held and removed": (HELD_FOR_MEMORY + event(9, "Job was aborted.", "via condor_rm (by user g)"), MEMORY),
    "released, then held for time": (HELD_FOR_MEMORY + event(13, "Job was released.") + held("Too long", 47), TIME),
    "held for disk": (held("Job has exceeded allocated disk (1 GB).", 34, 104), OTHER),
    "held by hand": (held("it might run the node out of memory (by user g)", 1), OTHER),
    "memory policy": (policy("ResidentSetSize / 1024 > 2 * RequestMemory"), MEMORY),
    "disk policy": (policy("DiskUsage > RequestDisk"), OTHER),
    "time policy": (policy("(time() - JobCurrentStartDate) > 3600"), TIME),
    "evicted for memory": ("The node was low on resource: memory. Container tool was using 9Gi", MEMORY),
    "evicted for disk": ("The node was low on resource: nodefs.", OTHER),
    "evicted for its volume": ('Usage of EmptyDir volume "tmp" exceeds the limit "1Gi".', OTHER),
    "unschedulable": ("0/3 nodes are available: 3 Insufficient memory.", OTHER),
    "refused by the node": ("OutOfmemory: Pod was rejected: Node didn't have enough resource: memory", OTHER),
    "pbs cores": ("=>> PBS: job killed: ncpus 7.90 exceeded limit 2 (sum)", OTHER),
    "lsf load": ("TERM_LOAD: job killed after load exceeds threshold.", OTHER),
    "grid engine file size": ('job 5 exceeds job hard limit "h_fsize" of queue "all.q" - sending SIGKILL', OTHER),
    "scancel": ("error: *** JOB 5 ON node1 CANCELLED AT 2025-01-02T03:04:05 DUE to SIGNAL Killed ***", OTHER),
}


@pytest.mark.parametrize("exit_code", [None, 137])
@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_schedulers_last_word_decides_even_after_a_sigkill(name, exit_code):
    message, cause = SCHEDULERS[name]
    assert judge(AttemptFacts(exit_code=exit_code, kill=Kill(None, message))).cause is cause


def test_a_policy_that_tests_memory_and_disk_is_not_taken_for_memory():
    assert of(policy("MemoryUsage > RequestMemory || DiskUsage > RequestDisk")).cause is OTHER


@pytest.mark.parametrize(
    ("output", "needed_gb"),
    [
        ("Unable to allocate 262144KB bitmaps for parallel garbage collection for the requested 8388608KB heap.", 8),
        ("Could not reserve enough space for 4194304KB object heap", 4),
        ("warning: INFO: os::commit_memory(0x7f00, 3221225472, 0) failed\n#\n# There is insufficient memory", 3),
        ("Failed attempt to allocate 5368709120bytes;\nyou may not have enough free memory", 5),
        ("Too many k-mers to fit into available memory. You need approx. 70.5GB of free RAM", 70.5),
        ("Allocation of 12.50 GB for table failed.\nCurrent Allocation = 3.00 GB", 12.5),
        ("Error: Out of memory.\nFailed allocation size: 2147483648", 2),
        ("'R_Calloc' could not allocate memory (268435456 of 8 bytes)", 2),
        ("runtime: out of memory: cannot allocate 1073741824-byte block (4096 in use)", 1),
        ("Requested 32768x32768 (8.0GB) array exceeds maximum array size preference (4.0GB).", 8),
        ("cannot allocate 1 MiB\nThis index needs 24 GiB.", 24),
        ("Not enough memory: 4 GiB available, 6 GiB required", 6),
        ("Not enough memory: required 6G, available 4G", 6),
        ("Not enough memory: only 4 GiB are free", None),
        ("Out of memory. The run also needs 90 GiB of disk", None),
        ("allocating 3 GiB for the table\nOut of memory", None),
    ],
)
def test_the_need_is_the_right_number_in_the_right_unit(output, needed_gb):
    diagnosis = of(output)
    assert (diagnosis.cause, diagnosis.needed_gb) == (MEMORY, pytest.approx(needed_gb))
