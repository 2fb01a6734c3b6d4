# What programs print when they run out of memory or time, and what only looks like it.
#
# One row per program. Under it, regular expressions by kind; they ignore case and are matched against single lines.
# A line that fits several kinds takes the first of these:
#
#   restart       the scheduler ran the job again; cancels every sign before it
#   memory_kill   the scheduler, container runtime or kernel killed the job for host memory
#   walltime      the scheduler killed the job at its time limit
#   cancelled     someone cancelled, preempted or evicted the job; cancels every sign but those two
#   lookalike     more memory would not help; cancels memory signs before it, and in the three lines after it
#   host_memory   host memory ran out, even if the line also names a GPU
#   gpu_memory    a device's memory ran out
#   memory        host memory ran out
#   stopped       a process was ended on purpose, which explains a SIGKILL
#   sigkill       a process got SIGKILL; taken for memory if nothing else explains it
#   crash         a fault that may follow a shortage, but alone is no sign of one
#   unrelated     an error with a cause of its own, such as bad input; cancels a shortage that the job outlived
#   error         any other error; cancels an earlier warning
#
# Six more kinds qualify those:
#
#   ignore        a sign that ends inside this text does not count: advice, source code, names of files and options
#   on_gpu        the failure is in GPU code: a `memory` sign within three lines counts as `gpu_memory`
#   warning       a memory sign on this line is a warning or a guess, and counts only if the job then just died
#   recovery      the program went another way: a memory sign here or up to three lines before is a warning
#   usage         the program refused its command line: a memory sign in the three lines after it is not the cause
#   progress      the job was at work, and so had outlived any shortage before this line
#
# In this file, give each pattern, or each branch of one group, some plain text: only lines that hold it are then searched.

# ---- Wordings that any program may use

Any program:
  memory:
    - 'out[ -]of[ -](?:(?:the|host|system|main|physical|virtual|heap|free|available|usable|cpu|dynamic|working) )?memory'
    - 'out of (?:ram|mem|swap space|heap(?: space)?)\b'
    - 'out_of_(?:host_|cpu_)?mem(?:ory)?\b'
    - 'outof(?:host)?memory'
    - '(?:not enough|n.t enough|no enough|insufficient|not sufficient|inadequate|too little|lack of|no more|(?:not|n.t) have (?:enough|sufficient)) (?:[\w/-]+ ){0,2}memory'
    - '(?:not enough|n.t enough|insufficient|not sufficient|too little|lack of|(?:not|n.t) have (?:enough|sufficient))(?: \w+)? ram\b'
    - '(?:not_?enough|insufficient|_no)_?memory'
    - '(?:not enough|insuf\w{3,7}) (?:java )?heap'
    - '\binsuf\w{3,7} (?:memory|ram)\b'
    - '\bno (?:free )?memory(?: (?:left|available|for|to)\b|[.!]*$)'
    - '(?:can.?not|can.t|could ?not|couldn.t|unable to|not able to|fail(?:ed|ure|s)?(?: attempt)? to|error(?: while| in| when)?:?|failed(?: while| when| in)?|problems?) (?:re-?|\(re\)|pre-?|m|c)?alloc(?:ated?|ating)?\b'
    - '(?:can.?not|can.t|could ?not|couldn.t|unable to|failed to) (?:get|obtain|acquire|reserve|commit|grow|secure) (?:[\w.]+ ){0,4}memory(?! (?:info|usage|stat|size|limit|prop))'
    - '(?:memory|mem|heap|buffer|array|matrix|vector|storage|space|workspace)[ _-]?(?:re-?)?alloc(?:ation)?[ _]?(?:has |request )?(?:fail|error|problem|exception|unsuccessful)'
    - '(?:fail(?:ed|ure)|error)(?: in| during| on| with| of)? (?:dynamic )?memory (?:re-?)?alloc'
    - 'allocation (?:of|for) .{1,80}\bfail'
    # After a prefix, or after a progress meter on the same line.
    - '(?:^|[:\])%.\d] {0,9})(?:re-?)?allocation (?:failed|failure|error)\b'
    - '(?:memory|bytes|buffer|array)\b.{0,30} (?:could not|cannot|can.t) be (?:re)?allocated'
    - 'memory (?:is |was |has been )?(?:exhausted|exhaustion|insufficient|shortage|not (?:enough|sufficient))'
    - '\bram (?:is |was )?(?:exhausted|insufficient|not (?:enough|sufficient))'
    - '(?:exhausted|exceed(?:s|ed|ing)?|more than) (?:the |all |your )?(?:(?:total|available|system|physical|free|allowed|allocated|max|maximum|amount of) ){1,3}memory'
    - 'memory (?:limit|quota|budget|cap)\b.{0,30}\b(?:exceeded|reached|too (?:low|small))'
    - '(?:exceed(?:s|ed|ing)?|reached|hit) (?:\w+ ){0,3}memory (?:limit|quota|budget)'
    - 'memory (?:usage |use )?exceeded'
    - 'memory[ _]?limit[ _]?exceeded'
    - '(?:needs?|requires?|required|with) more (?:main |physical |system )?memory'
    - '(?:needs?|requires?) more ram\b'
    - 'more memory (?:is (?:needed|required)|than (?:is |was )?(?:available|allowed))'
    - '(?:too (?:large|big) (?:to fit )?(?:for|in|into)|(?:not|n.t) fit in(?:to)?) (?:the )?(?:available |main )?(?:memory|ram\b)'
    - '(?:needs?|requires?|required|needed)\b.{0,50}(?:memory|\bram\b).{0,60}\bonly .{0,30}(?:available|free)'
    - '(?:error|fatal)\b.{0,80}(?:increase|raise) (?:the |your )?(?:amount of |available |max\w* )?memory'
    - '\b(?-i:OOM)\b(?: error| while| when| during|:|!|[.]?$)'
    - '(?:due to|because of|killed by|encountered|caught) (?:an? |the )?oom\b'
    - 'oom[ _-]?kill(?:er)?\b'
    - 'used more (?:than the maximum allowed memory|memory than)'
    - '(?:needs?|requires?) more than .{1,20} (?:main |of )?(?:memory|ram)\b'
    - '\b(?:memory|ram) (?:available |size )?is (?:too (?:low|small)|below (?:the )?(?:minimum|required))'
    - '(?:required|requested|needed|estimated) (?:\w+ )?(?:memory|ram)\b.{0,60}\b(?:exceeds?|(?:larger|greater|more|higher) than)\b'
    - 'too (?:large|big) to (?:be )?allocate'
    - '(?:uses?|using|used|needs?|requires?|consum\w+) too much (?:memory|ram)\b'
    - '\b(?:ran|run|running|runs) (?:too |critically )?low on (?:memory|ram)\b'
    - '\bmemory (?:overflow|over-?limit)\b'
    - '\bmemory error\b(?<!shared memory error)(?<!ecc memory error)(?! detector)'
    - '\bmemory (?:\w+ )?not allocated'
  gpu_memory:
    # Not the "gpu" in a node's or an environment's name.
    - '(?:\b(?:gpu|cuda|hip|rocm|opencl|xpu|vram|vulkan|sycl)(?![-_]?(?:node|\d\d\b)|[\w.-]{0,20}/(?:bin|lib)\b)|(?-i:\bcu[A-Z])|\.cuh?\b).{0,120}out[ _-]of[ _-](?:the )?memory'
    - 'out[ _-]of[ _-]memory.{0,120}(?:\b(?:gpus?|cuda|vram|opencl|(?:on|of) (?:the )?device)\b|\.cuh?\b)'
    - 'out[ _]?of[ _]?(?:gpu|cuda|device|video|graphics?|accelerator)[ _]?(?:\w+ )?(?:mem|heap)'
    - '(?:not enough|n.t enough|insufficient|lack of|too little|(?:not|n.t) have (?:enough|sufficient)|more|fit in(?:to)?|exceed\w*) (?:\w+ ){0,2}(?:gpu|cuda|device|video|graphics?)[ _]mem'
    - '(?:not enough|insufficient|out of|have enough|allocate|fit in(?:to)?) (?:\w+ ){0,2}vram'
    - '(?:not enough|insufficient|have enough|no available) (?:\w+ )?memory[^?]{0,40}\b(?:gpus?|cuda|on (?:the )?device|card|accelerator)\b'
    - '\b(?:gpu|cuda|device)\b.{0,40}(?:not enough|insufficient|have enough|have sufficient) (?:\w+ )?memory'
    - '(?:can.?not|can.t|could ?not|couldn.t|unable to|fail(?:ed|ure)? to|error) (?:re-?|m)?alloc.{0,80}\b(?:gpu\d*|cuda\d*|rocm\d*|opencl|(?:on|from) (?:the )?device|device (?:memory|buffer)|graphics card)\b'
    - '\b(?:gpu|cuda|opencl)\b.{0,40}(?:can.?not|could ?not|unable to|failed to) allocate'
    - '\b(?:gpu|cuda|device|vram|video)(?: ?\d)?[ _:]+(?:error:? )?(?:mem(?:ory)?[ _]|buffer )?m?alloc(?:ation)?\b.{0,40}\b(?:fail|error)'
    - '\b(?:gpu|cuda|device) memory (?:is |was )?(?:exhausted|insufficient|full|not (?:enough|sufficient)|too small|exceeded|limit (?:exceeded|reached))'
    - '\b(?:gpu|cuda)[ _]?(?:oom\b|OutOfMemory)'
    - '\bno (?:\w+ )?(?:gpu|device)s? (?:\w+ ){0,2}(?:with|has) (?:enough|sufficient) (?:\w+ )?memory'
    - '\b(?:gpu|cuda|device|video) memory\b.{0,40} (?:could not|cannot|can.t) be allocated'
    - '\bdevice(?: \d+)?:? (?:is |has |ran |run ){0,2}out of memory'
    - '\b(?:gpu|device)(?: \d+)?:? (?:has )?(?:reached|exceeded|hit) (?:its |the )?memory limit'
    - '\b(?:gpu|device|video) (?:is |has )?(?:low on |no (?:more |free )?)memory\b(?! (?:error|info|pool))'
    - '(?:needs?|requires?|required|needed)\b.{0,50}(?:(?:gpu|device|video) memory|vram)\b.{0,60}\bonly\b'
    - '(?:too (?:large|big)(?: to fit)?|(?:not|n.t) fit) (?:for|in|into|on) (?:the |your |this |available )?gpu'
    - '(?:not enough|insufficient) (?:free )?space (?:on|in) (?:the )?gpu'
    - 'allocation (?:of .{1,40} )?(?:(?:failed|failure|error) on (?:the )?(?:gpu|device)|on (?:the )?(?:gpu|device)\b.{0,10} failed)'
    # Names of exceptions and status codes.
    - '(?:gpu|cuda|device)_?mem(?:ory)?_?(?:alloc(?:ation)?_?)?(?:error|exception)\b'
    - '(?:gpu|cuda|device)_?bad_?alloc'
    # A GPU class or function says that it could not allocate.
    - '(?-i:Cuda|Gpu|DeviceMem)(?!\w{0,40}(?:host|pinned))\w{1,40}(?:\(\))?:? (?:(?:memory )?alloc\w* fail|(?:fail\w*|unable) to alloc)'
    - 'less than .{1,20} (?:gpu|device) memory (?:is )?(?:available|free)'
    - '(?:can.?not|could ?not|unable to|failed to) (?:get|obtain|acquire|reserve|grow) .{0,40}\b(?:gpu|device|cuda) memory(?! (?:info|usage|stat|size|limit|prop))'
    - '\b(?:gpu|device|video) memory\b.{0,60}\b(?:exceeds?|(?:larger|greater|more) than) .{0,30}(?:available|free|capacity)'
    - '\bvram\b.{0,20}(?:exhausted|insufficient|is full|not enough)'
  on_gpu:
    - '\.cuh?(?::|\(|,? (?:at )?line:? | )\d'
    - '^(?:error|fatal)\b.{0,120}\b(?:cuda|cu|gpu|hip|opencl)[_-][\w-]{1,40}\.(?:c|cc|cpp|h|hpp)[:(]\d'
    - '^(?:in:|at|error|fatal)(?!\w).{0,200}/(?:cuda|hip|opencl|sycl)/[\w/.-]{1,80}\.(?:c|cpp|h|hpp)\b'
    - '\b(?:gpu|cuda|hip|opencl)[ -](?:function|kernel|call|api call) (?:fail|error)'
    - '(?:error|assert|exception|what\(\)|instance of).{0,120}\b(?:gpu|cuda|hip)::'
    # The place of the error is in GPU source, or in a GPU library's Python.
    - '(?:memory|alloc).{0,40} (?:in|at) \S{0,200}(?:cuda|gpu|opencl)[\w-]{0,40}(?:/[\w-]{1,40})?\.(?:c|cc|cpp|cxx|h|hpp)\b'
    - '^File "[^"]{0,200}\b(?:cupyx?|pycuda|pyopencl|cudf|cuml|rmm|cuda|gputools|pyclesperanto\w*)/[\w/]{1,80}\.pyx?"'
    - '\b(?:cuda|hip|opencl|gpu) ?(?:runtime |driver )?(?:error|assert|failure)\b'
    - '\b(?:cudnn|cublas|cusolver|cusparse)_status_'
    - '\bcufft_\w{1,20}(?:error|failed)'
  lookalike:
    - '(?:can.?not|can.t|could ?not|couldn.t|unable to|failed to|error) allocat(?:e|ing) (?:an? |new |the |necessary )?(?:pty|tty|pseudo|port|ip\b|address|inode|nodes?\b|resources|licen[sc]e|colou?r|disk|file desc)'
    - '\balloc\w* (?:[a-z]{1,20}:? ){0,3}\(?-\d{4,}'
    - 'when allocating 0(?:\.? |\.?$)(?![kmgt]i?b)'
    - '\b18446744\d{12}\b.{0,40}(?:bytes|alloc|memory)'
    - '(?:alloc|memory).{0,60}\b18446744\d{12}\b'
    - '(?:can.?not|can.t|could ?not|couldn.t|unable to|failed to) allocate (?:an? |new |the |any )?(?:free )?(?:socket|semaphore|thread\b(?! (?:buffer|mem|data|local))|channel|session|console|loop|job\b|slot|shard|cpus\b|subnet|[ug]?id\b)'
  warning:
    - '\bwarn(?:ing)?\b'
    - 'warning:'
    - '(?:^|\[|\d )(?-i:INFO|DEBUG|NOTE|info|debug)\b(?!.*(?:error|fatal|exception|fail))'
    - '^(?:note|hint|tip):'
    - '\bretrying\b'
    - '\bwill (?:retry|try|use|continue)\b'
    - '\btrying (?:again|with|a smaller|to (?:reduce|free|recover))'
    - '\bfall(?:ing|s)? ?back\b'
    - '\b(?:switching|spilling|flushing|reverting) to\b'
    - '\b(?:reducing|halving|decreasing|lowering) (?:the )?(?:\w+ )?(?:batch|chunk|buffer|block)\b(?<!try reducing batch)(?<!try reducing the batch).{0,8} to \d'
    - '\busing\b.{1,40} instead\b'
    - '[,;.] continuing\b'
    - '\bskipping (?:this )?batch'
    - '\b(?:will|would) (?:\w+ ){0,2}run out of '
    - '\b(?:perhaps|maybe|possibly|possible|(?:may|might|could) (?:be|have|indicate|mean)|can (?:be caused|happen|occur))\b.{0,80}(?:mem|\boom)'
    - 'memory\)?\?\W*$'
    - 'memory\? (?:try|use|reduce|consider|please|increase|if)\b'
    - '\b(?:may|might) not (?:have|be) (?:enough|sufficient|able to)'
    - '\b(?:usually|often|typically|commonly|sometimes) (?:\w+ )?(?:caused|due|means|indicates|happens|occurs|because)\b.{0,80}(?:mem|\boom|\bram\b)'
    - '(?:^|\[|\d )(?-i:WARN|W)(?:\]| \[|:)'
    - '\b(?:non-?fatal|ignored|ignoring|harmless)\b'
  ignore:
    - '\bif (?:you|your|it|this|the|there|a|an|not|out)\b[^.:;]{0,100}(?:memory(?: ?errors?)?|\bram\b|\boom\b|bad_alloc|killed)[^:]{0,160}'
    - '\b(?:to (?:avoid|prevent)|in case of|avoids?|prevents?|risk of|without)\b[^.:;]{0,50}(?:memory(?:error)?|\boom\b)'
    - '\b(?:may|might|could|can) (?:\w+ )?(?:run|cause|lead to|result in)\b[^.:;]{0,40}(?:memory(?:error)?|\boom\b)'
    - '\b(?:no|not(?: an?)?|0) out[ -]of[ -]memory'
    - '/[\w.-]{0,60}out[_-]of[_-]mem[\w-]*'
    # One option in a usage message.
    - '^--?[a-z][\w-]{0,40}(?:[ ,=|]{1,2}[\w<>\[\]-]{1,40}){0,3}(?: {2}|\t).*'
    - '(?<![\w-])--?[a-z][\w:+.-]{0,60}(?:memory|oom|bad_alloc)[\w-]*'
    - '(?:memory(?:_?error)?|oom(?:[_-]?kill\w*)?|bad_alloc)[\w-]{0,40}(?:\.(?!runtime|init|new)[a-z]{1,6}\b(?![.(])|\.\w+\.gz|/\w)'
    - '(?:memory(?:error)?|oom_?-?kill\w*)["'']? ?[=:] ?(?:false|0|no|none)\b[,;}]?(?: *$|(?<=[,;}])| \w+[=:])'
    - '(?:no such file|not found|does not exist|(?:cannot|could not|failed to) open).{0,40}["''][^"'']{1,200}["'']'
    # A guess, put before whatever error was caught.
    - 'memory\? (?!try|use|reduce|consider|please|increase|if)(?=\S)'
    # A setting, and a command that the shell echoes.
    - '(?-i:[a-z]_(?:out_of_memory|oom)\w{0,40}|out_of_memory_\w{1,40})["'']? ?[=:]'
    - '^\+{1,4} (?:grep|egrep|trap|export|case|\[\[?) .*'
    - '\b(?:make sure|ensure|check) (?:that )?[^.:;]{0,60}\bnot\b[^.:;]{0,30}memory'
    # The system gave another reason than a lack of memory.
    - '^.{0,300}(?:: |\()(?:invalid argument|permission denied|operation not (?:permitted|supported)|function not implemented|no such (?:device|file)|bad file descriptor|read-only file system)'
  error:
    - 'error'
    - 'exception'
    - 'fatal'
    - 'no such file'
    - 'not found'
    - 'permission denied'
    - '\binvalid\b'
    - '\bpanic'
    - '^\[E::'
    - 'terminate called'
    - '\bassert'
    - '(?:can.?not|can.t|could ?not|couldn.t|unable to|failed to) (?:open|find|parse|connect)'
    - '^usage:'
  usage:
    - 'command.line (?:argument|option|parsing) error'
    - 'error:? (?:unrecogni[sz]ed (?:argument|option)|the following arguments are required)'
  recovery:
    - '^(?!.*\b(?:try|consider|please|you|if|no|not|without)\b).{0,200}\b(?:fall(?:ing|s)|fell) ?back (?:to|on)\b'
    - '^(?!.*\b(?:try|consider|please|you|if)\b).{0,200}\b(?:switch|revert)(?:ing|ed) to\b'
    - '^(?!.*\b(?:try|consider|please|you|if)\b).{0,200}\b(?:using|running on|will use) .{1,40} instead\b'
    - '^(?!.*\b(?:consider|please|you|if)\b).{0,200}\b(?:retrying|trying again) (?:with|on|using|in \w+ mode)\b'
    - '\bcontinuing (?:with|without|anyway|on)\b'
  progress:
    - '\b(?:completed|finished|loaded|built|written|created) successfully'
    - '\bsuccessfully (?:completed|finished|loaded|built|wrote|created)'
    - '\b(?:processed|loaded|wrote|aligned|mapped|parsed|read) \d'
    - '\b(?:epoch|iteration|step|chunk|batch|sample|round) \d+\b.{0,80}\b(?:done|complete|finished|loss|processed)'
    - '\b(?:epoch|step|processing \w+) \d+ ?(?:/|of) ?\d'
    - '\d%(?:\|| done| complete)'
    - '(?:\.\.\. ?|^)done\b'
  unrelated:
    # A shortage leaves files missing, empty or cut short, so errors about those are not here.
    - '(?:error|fatal|exception)\b.{0,120}\b(?:unrecogni[sz]ed|unknown|invalid|unsupported|illegal|missing required) (?:command.line )?(?:option|argument|parameter|flag|character|column|chromosome|contig|sample|value|model)s?\b(?<!: invalid argument)'
    - '(?:error|fatal|exception)\b.{0,120}\b(?:duplicated? |not sorted|unsorted|(?:must|should) (?:be|have|contain) |(?:do|does) not match|incompatible|not (?:found|present) in )'
    - ': command not found'
    - 'undefined symbol'
    - 'symbol (?:not found|lookup error)'
    - 'version .{1,30} not found \(required by'
    - 'cannot open shared object file: no such'
    - 'certificate.verify.failed'

Limits other than memory:
  lookalike:
    - 'no space left on device'
    - 'disk quota exceeded'
    - '(?:not enough|insufficient|out of) (?:free )?disk'
    - '\bdisk (?:is )?full\b'
    - 'file size limit exceeded'
    - 'too many open files'
    # A limit on threads, unless the system says that there was no memory for the thread's stack.
    - '(?:can.?not|can.t|could ?not|couldn.t|unable to|failed to) (?:create|start|spawn) (?:an? )?(?:(?:new|native|worker|gc|vm|os) ){0,3}thread(?!.{0,60}(?:cannot allocate memory|\bENOMEM|errno=12\b))'
    - 'thread creation failed(?!.{0,60}(?:cannot allocate memory|\bENOMEM))'
    - 'pthread_create(?!.{0,80}(?:cannot allocate memory|\bENOMEM)).{0,60}(?:fail|EAGAIN|temporarily)'
    - '(?:fork|thread|spawn|what\(\)|errno 11).{0,60}resource temporarily unavailable'
    - 'RLIMIT_NPROC'
    - '(?:exceed|reach|fail|error).{0,120}max_map_count'
    - '(?:out of|insufficient|not enough|allocate|too much|create|resize) (?:\w+ )?shared memory'
    - '\bshm(?:get|at|_open)\b.{0,60}(?:fail|error|cannot)'
    - '(?:fail|error).{0,60}\bshm(?:get|at|_open)\b'
    - 'shared memory error'
    - '(?:memlock|locked memory|\bmlock(?:all)?\b|ibv_reg_mr|ibv_create_[cq][qp]).{0,80}(?:fail|cannot|too low|insufficient)'
    - 'in static TLS block'
    - 'stack ?overflow(?!\.com)'
    - 'stack (?:size |space )?(?:exhausted|exceeded|limit exceeded)'
    - 'out of stack'
    # LMDB maps its largest possible size as address space, however little it holds.
    - 'mdb_env_(?:open|set_mapsize)'
    - 'MDB_MAP_FULL'
    - '(?:fail|unable|cannot|could not).{0,60}register (?:\w+ )?memory'
    - 'ibv_\w{1,30}.{0,60}cannot allocate memory'
    - '(?:/dev/shm|inotify|sem_open|SemLock).{0,80}(?:cannot allocate|no space|too small|not enough|insufficient)'
    - 'no space left in /dev/shm'
    - 'argument list too long'
  ignore:
    # Programs ask for huge pages first, and take ordinary ones if there are none.
    - '^.{0,200}\b(?:huge|large)[ _-]?(?:pages?|tlb)\b.*'

# ---- Languages and runtimes

C and the system allocators:
  host_memory:
    - '(?:\[errno 12\]|: |\[|\(|error=12, |error=.)(?-i:Cannot allocate memory)(?:$|[\])''":,.;]| at | \()'
  memory:
    - '\bENOMEM\b'
    - '\b(?:errno|os error)[ =:]*12\b'
    - '(?:(?<![a-z])x?(?:m|c|re)|_)alloc(?:_\w+)?(?:\([^)]{0,60}\))?:? (?:of .{1,40} |call |has |memory )?(?:fail|error|returned (?:null|0))'
    - '(?:fail(?:ed|ure)|error)(?: in| on| during| to)?:? \w{0,12}(?:m|c|re)alloc\b'
    # A program's own allocator, such as myalloc64. Slurm's salloc is none.
    - '(?<!\bs)(?<!de)(?<!\bf)alloc\d{0,2}(?:\([^)]{0,60}\))?:? (?:failed|returned null)'
    - 'memalign.{0,40}fail'
    - 'mmap.{0,40}failed.{0,20}error code=12'
    - 'can.t allocate region'
    - 'failed to map segment from shared object(?!: operation not permitted)'
    - 'cannot map zero-fill pages'
    - 'paging file is too small'
    - 'AddressSanitizer: (?:out-of-memory|hard rss limit)'
    # ENOMEM in glibc's translations.
    - 'ne peut allouer de la m'
    - 'nicht genügend hauptspeicher'
    - 'no se (?:pudo|puede) asignar memoria'
    - 'impossibile allocare memoria'
    - 'невозможно выделить память'
    - '无法分配(?:内存|大小为)'
    - 'failed to mmap memory'
  crash:
    - 'segmentation (?:fault|violation)'
    - 'segfault'
    - 'sig(?:segv|bus|ill|fpe)\b'
    - 'signal:? (?:11|7|4|8)\b'
    - 'bus error'
    - 'illegal instruction'
    - 'floating point exception'
    - 'double free'
    - '(?:free|malloc|realloc|munmap_chunk)\(\): (?:invalid|corrupt|memory corruption|unaligned)'
    - 'corrupted (?:size|double-linked|top size)'
    - 'stack smashing'
  ignore:
    - 'malloc: \*\*\* error for object'
    - 'breakpoint in malloc_error_break'
    - 'MADV_\w+.{0,60}'

C++:
  memory:
    - 'bad_alloc\b'
    - '\bbad alloc(?:ation)?\b'
  lookalike:
    - 'bad_array_new_length'
    - 'std::length_error'
    - 'larger than max_size\(\)'
    - 'Mat::init\(\): requested size is too large'
  ignore:
    - 'catch ?\(.{0,40}bad_alloc'

JVM:
  host_memory:
    - 'java\.lang\.OutOfMemoryError(?!.*(?:RMM failure|cudaError))'
  memory:
    - 'java heap space'
    - 'GC overhead limit exceeded'
    - 'native memory allocation \(\w+\) failed'
    - 'could not reserve enough space for'
    - 'cannot reserve \d+ bytes of direct buffer'
    - 'too small (?:initial|maximum) heap'
    - 'GC triggered before VM initialization completed'
    - 'commit_memory\(.{0,80}failed'
    - 'could not allocate (?:metaspace|compressed class space)'
  lookalike:
    - 'requested array size exceeds VM limit'
    - 'required (?:array )?(?:length|size) .{0,40}too large'
    - 'exceeds implementation limit'
    - 'NegativeArraySizeException'
    - 'out of system resources'
  ignore:
    - '\bOn?OutOfMemoryError=.{0,40}'
    - '-XX:[+-]?\w+(?:="[^"]{0,80}")?'
    - '\((?-i:Allocation Failure)\)'
    # The list of guesses that follows every failed native allocation.
    - '^# +The system is out of physical RAM.*'
    - '^# +This process has exceeded the maximum number of memory mappings.*'
    # A stack frame names code, not a fault.
    - '^at [\w.$/<>]+\([\w.: ]*\)$'
    # A line of the garbage collector's log, here and in Node.
    - '\bms\b.{0,120}allocation failure'
  unrelated:
    - 'java\.lang\.(?:IllegalArgument|NumberFormat|ClassNotFound|ClassCast)Exception'
    - 'UnsupportedClassVersionError'

Python and NumPy:
  host_memory:
    - '_ArrayMemoryError'
    - 'unable to allocate .{0,30}array with shape'
  memory:
    - '(?-i:MemoryError)\b'
    - 'ArrowMemoryError'
    - '\(SIGKILL\).{0,20}memory'
    - 'killed due to the node running low on memory'
  sigkill:
    - 'died with <Signals\.SIGKILL'
    - 'SIGKILL\(-9\)'
    # A pool does not say which signal its worker died of; one that printed nothing was most often killed.
    - 'process (?:in the process pool was )?terminated abruptly'
    - 'background workers died'
    - 'worker.{0,80}exceeded \d+% memory budget'
    - '\bKilledWorker\b'
  lookalike:
    - 'maximum recursion depth exceeded'
    - 'array is too big'
    - 'maximum allowed (?:dimension|size) exceeded'
  stopped:
    - 'WORKER TIMEOUT'
    - 'TimeoutExpired'
    - 'KeyboardInterrupt'
  ignore:
    # Source lines that a traceback quotes.
    - '^(?:-*> ?)?(?:\d+ +)?(?-i:raise) [\w.]+(?:\(.*|$)'
    - '^(?:-*> ?)?(?:\d+ +)?(?-i:except|class|import|from \S+ import|assert|if|elif) .*MemoryError.*'
    - 'no attribute .\w*MemoryError'
    - 'cannot import name .\w*MemoryError'
    - 'a segmentation fault while calling the function or by an excessive memory usage'
    - '^File ".{1,400}", line \d+, in \S+$'
    - '^(?:print|warnings\.warn|(?:self\.)?_?log\w*\.\w+)\(.*'
    - '["''][^"'']{1,80}["''] (?:not )?in (?:str\(|e\b|msg|message|err)'
  unrelated:
    - '^(?-i:(?:Key|Value|Type|Name|Syntax|Indentation|ModuleNotFound|ZeroDivision|UnicodeDecode|NotImplemented|Permission)Error): (?!.*(?:NoneType|empty|no objects|: ''''$|got 0|closed file|exit|return ?code|failed|died))'
    - '^ImportError: (?:cannot import|no module)'

R:
  memory:
    - 'cannot allocate (?:vector|memory block) of size'
    - 'vector memory (?:exhausted|limit)'
    - 'reached total allocation of'
    - 'cholmod error .out of memory'
    # The same failure in the languages that R is most often run in.
    - 'impossible d.allouer (?:un vecteur|de la m)'
    - 'kann Vektor der Gr.{1,6}e .{1,20} nicht allozieren'
    - 'no se puede ubicar un vector'
  sigkill:
    # A worker that raises an error reports it; one that vanishes was most often killed.
    - '(?:scheduled cores?|parallel (?:function calls?|jobs?)) .{0,200}did not deliver '
    - 'error in unserialize\((?:node\$con|socklist)'
    - 'post-mortem diagnostic: no process exists'
    - 'worker is no longer alive'
    - '.bplapply. receive data failed'
  lookalike:
    - 'C stack usage .{0,30}too close to the limit'
    - 'evaluation nested too deeply'
    - 'long vectors not supported'
    - 'negative length vectors'
    - 'cholmod error .problem too large'
  unrelated:
    - 'there is no package called'
    - 'could not find function'
    - 'undefined columns selected'
    - 'unused arguments? \('

Perl, Ruby and PHP:
  memory:
    - 'NoMemoryError'
    - 'allowed memory size of \d+ bytes exhausted'
  lookalike:
    - 'out of memory during (?:ridiculously large request|(?:array|list|string) extend)'
    - 'panic: memory wrap'
    - 'stack level too deep'

Rust:
  memory:
    - 'memory allocation of \d+ bytes failed'
    - '\bAllocError\b'
  lookalike:
    - 'capacity overflow'
    - 'has overflowed its stack'

Go:
  memory:
    - 'runtime: cannot (?:map pages|reserve arena)'
    - 'failed to reserve page summary memory'
  sigkill:
    - 'signal: killed'
  lookalike:
    - 'goroutine stack exceeds'
    - 'makeslice: (?:len|cap) out of range'
  stopped:
    - 'context (?:deadline exceeded|canceled)'

Node:
  memory:
    - 'allocation failed - (?:javascript|process)'
    - 'fatal (?:javascript |process )?OOM'
    - 'array buffer allocation failed'
    - 'cannot enlarge memory'
  lookalike:
    - 'maximum call stack size exceeded'
    - 'RangeError: invalid (?:string|array|typed array) length'
    - 'cannot create a string longer than'

Fortran:
  memory:
    - 'allocation would exceed memory limit'
    - 'error (?:re)?allocating \d+ bytes'
    - 'forrtl: severe \(41\)'
    - 'ALLOCATE: \d+ bytes requested'
  lookalike:
    - 'overflow when calculating the amount of memory'
    - 'allocate already allocated'
    - 'array is already allocated'

Julia, MATLAB, Octave, .NET and Haskell:
  memory:
    - 'exceeds maximum array size preference'
    - 'MATLAB:nomem'
    - 'heap (?:exhausted|overflow$)'
    - 'GC heap initialization failed'

Databases and numerical libraries:
  memory:
    - 'SQLITE_NOMEM'
    - 'memory allocation still failed'
    - 'can.t expand MemType'
    - 'malloc fails for'
    - 'MPI_ERR_NO_MEM'
    - '[sdcz]?mumps.{0,60}INFOG?\(1\) ?= *-(?:5|7|13)\b'
    - 'PETSC ERROR: memory requested'
    - 'op\. sys\. refuses to provide memory'
    - 'please increase MaxCore'
    - '\bma_(?:push|alloc)\w{0,10}:? .{0,40}(?:fail|not enough)'
    - 'PARDISO.{0,60}error\b.{0,30}[ :=]-2\b'
  lookalike:
    - 'tried to allocate too many memory regions'
    - 'invalid memory alloc request size'

Shell and wrappers:
  sigkill:
    - '(?-i:Killed)[.!]?$'
    - '(?-i:Killed): 9\b'
    - '\d+ (?-i:Killed)\b(?! by)'
    - '(?-i:Killed)(?: {2,}|\t)\S'
    - '^killed$'
    # zsh, for a job in the background and in the foreground.
    - '^(?:\[\d+\][ +-]+\d+|zsh:) killed\b'
    - '(?:signal|sig)(?: number| code)?[ :=#(]*-?9\b'
    - 'signal:? \(?.?(?:sig)?kill'
    - '\bSIGKILL\b'
    - '(?:exit(?:ed)?|return(?:ed)?|err(?:or)?|status|\bret|\brc)[ _-]?(?:with )?(?:exit |error |non-zero )?(?:code|status|value|state)?(?: of| was| is)?[ :=(''"`]*(?:137|-9|35072)\b(?!\.\d| (?:reads|seq|rec|line|row|res|hit))'
    - '(?:finished|ended|exited|failed|terminated|died) with (?:137|-9)\b(?![.,]\d| [a-z]+s\b)'
    - 'died with ret[ :=(]+9\b'
    - '\d+ Terminado \(killed\)'
    - '(?:已杀死|Убито|強制終了|Ucciso|Getötet|Processus arrêté)(?:$|\s)'
    - 'killed signal terminated program'
  walltime:
    - 'CPU ?time limit exceeded'
    - '\bSIGXCPU\b'
  stopped:
    - '\btimeout: sending signal'
    - '(?:timed out|timeout)\b.{0,60}kill'
    - 'kill.{0,60}\b(?:timed out|timeout)\b(?![ =]\d|=)'
    - '(?:cancell?ed|killed|aborted|terminated|deleted) by (?:the )?(?:user|admin|owner)'
  ignore:
    - '\b(?:0|no|not) (?:\w+ )?killed'
    - '\bsending .{0,30}SIGKILL'

MPI:
  sigkill:
    - 'EXIT (?:CODE|STRING): (?:9|killed)\b'
    - 'task.{1,30}: killed'
  crash:
    - 'MPI_ABORT was invoked'
    - 'signal:? 6\b'

# ---- Schedulers and containers

Linux kernel:
  memory_kill:
    - 'out of memory: kill(?:ed)? (?:process|\d)'
    - 'memory cgroup out of memory'
    - 'invoked oom-killer'
    - 'oom[ _-]kill(?: event|:constraint)'
    - 'oom[ _-]?killed\b'
  ignore:
    # A cgroup's counter.
    - '\boom_kill 0\b'

Slurm:
  memory_kill:
    - 'exceeded (?:real |virtual )?memory limit \(\d+ ?> ?\d+\)'
    - 'exceeded (?:job|step) memory limit(?! at some point)'
    - 'srun: error: .{0,80}: out of memory'
    - '(?:state[ :=]+|\||^|\s\s)(?-i:OUT_OF_ME(?:MORY|\+))(?:$|[\s|,])'
  walltime:
    - 'DUE TO TIME ?LIMIT'
    - '\bstate[ :=]+(?-i:TIMEOUT)\b'
  cancelled:
    - '\*\*\* JOB .{0,80}CANCELLED'
    - 'DUE TO (?-i:PREEMPTION|NODE FAILURE|JOB REQUEUE)'
  stopped:
    # srun also cancels a step when one of its tasks fails.
    - '\*\*\* STEP .{0,80}CANCELLED'
    - 'srun: forcing job termination'
  lookalike:
    - 'memory specification can not be satisfied'
    # The request was refused as too large.
    - '\b(?:sbatch|salloc): error: .{0,120}memory'
  ignore:
    # Page cache alone can cause this, in a job that then succeeds.
    - 'exceeded (?:job|step) memory limit at some point'

PBS and Torque:
  memory_kill:
    - 'job killed: p?v?mem\b.{0,60}exceeded'
    - 'job killed: swap rate due to memory'
    - 'cgroup mem(?:ory|sw)? limit exceeded'
    - 'exceeded MEM usage hard limit'
    - 'job exceeded (?:its|a) memory (?:resource )?limit'
  walltime:
    - 'job killed: (?:walltime|cput)\b.{0,40}exceeded'
    - 'job exceeded (?:its|a) (?:wall|cpu) ?time'
  cancelled:
    - 'job deleted at request of'
    - 'job killed: (?:ncpus|spool|file|mppe)\b.{0,60}exceeded'
  lookalike:
    - '^qsub: .{0,120}mem'

LSF:
  memory_kill:
    - 'TERM_(?:MEMLIMIT|SWAP)\b'
    - 'LSF (?:memory|swap) usage limit'
  walltime:
    - 'TERM_(?:RUNLIMIT|CPULIMIT|DEADLINE)\b'
    - 'LSF (?:run time|CPU usage) limit'
  cancelled:
    - '\bTERM_(?:OWNER|ADMIN|PREEMPT|FORCE_\w+|REQUEUE_\w+|PROCESSLIMIT|THREADLIMIT|WINDOW|LOAD|CHKPNT|BUCKET_KILL|ZOMBIE)\b'
  lookalike:
    - 'job not submitted'

Grid Engine:
  memory_kill:
    - 'exceeds (?:job|task) (?:master )?(?:hard|soft) limit "?(?:[hs]_(?:vmem|rss|data)|m_mem_free)'
    - 'enforced (?:h_vmem|h_rss|m_mem_free) limit'
  walltime:
    - 'exceeds (?:job|task) (?:hard|soft) limit "?[hs]_(?:rt|cpu)'
    - 'exceeded (?:hard|soft) wallclock time'
    - 'enforced h_rt limit'
  cancelled:
    - 'has (?:deleted|registered the) job \d'
    - 'exceeds (?:job|task) (?:hard|soft) limit "?[hs]_fsize'

HTCondor:
  memory_kill:
    - 'gone over (?:cgroup )?memory limit'
    - 'put on hold by SYSTEM_PERIODIC_HOLD due to memory'
    - 'memory usage exceeded request_?memory'
    - 'job has encountered an out-of-memory event'
    - '\b(?:MemoryUsage|ResidentSetSize)\w*[ /*\d.()]{0,20}>.{0,200}\bTRUE'
    - '^Code 34 Subcode 102\b'
    - 'job was OOM killed'
  walltime:
    - 'exceeded allowed (?:job|execute) duration'
    - '^Code 4[67] Subcode \d'
    - '(?:RemoteWallClockTime|JobCurrentStart\w*Date)[ /*\d.()]{0,20}>.{0,200}evaluated to TRUE'
  cancelled:
    - 'job was evicted'
    - 'via condor_rm'
    - 'via condor_hold'
    # Held by hand, or for cores or disk.
    - '^Code (?:1 Subcode \d|\d+ Subcode 10[134]\b)'
    - 'job has exceeded allocated disk'
    - 'usage exceeded (?:request_(?:disk|cpus)|allocated disk)'
    - 'DiskUsage.{0,200}evaluated to TRUE'
  restart:
    - '^001 \([\d.]+\) .{0,40}Job executing on host'
    - '^013 \([\d.]+\) .{0,40}Job was released'
  ignore:
    # A policy that also tests the disk does not say which test was true.
    - '(?<=expression '')(?=.*DiskUsage)(?=.*(?:MemoryUsage|ResidentSetSize)).*'

Kubernetes and container runtimes:
  memory_kill:
    - 'container killed due to memory'
    - 'node was low on resource: \[?(?:allocatable)?memory'
    - 'container.{0,80}(?:running beyond|for exceeding) (?:physical |virtual )?memory limits'
  walltime:
    - 'active (?:on the node )?longer than (?:the )?specified deadline'
    - 'reason\W{1,4}DeadlineExceeded'
    - 'job attempt duration exceeded timeout'
  stopped:
    - 'liveness probe'
    - '\bpreempt(?:ed|ing)\b'
  cancelled:
    - 'node was low on resource: \[?(?:ephemeral|pids|inodes|disk|nodefs|imagefs)'
    - 'ephemeral local storage usage exceeds'
    - 'preempted (?:by|in order to admit) .{0,40}\bpod\b'
    - 'imminent node shutdown'
    - 'host EC2 .{0,40}terminated'
    - 'spot (?:instance )?interruption'
    - 'exceeded its local ephemeral storage limit'
    - 'usage of EmptyDir volume .{0,80}exceeds'
    # The pod never ran, and a larger one would fit even less.
    - 'node had condition: \['
    - 'nodes are available: .{0,200}insufficient'
    - 'node didn.t have enough resource'

Other schedulers and workflow engines:
  walltime:
    - 'job.{0,40}(?:exceeded|reached) (?:its |the )?(?:max\w* |allowed )?(?:wall[ -]?(?:clock)? ?|run ?)time'
    - 'job.{0,40}exceeded (?:its |the )?wall[ -]?clock limit'
    - 'wall[ -]?(?:clock)? ?time (?:limit )?(?:was |has been )?(?:exceeded|reached)'
    - 'process exceeded running time limit'
    - 'job.{0,40}due to (?:the |its )?wall[ -]?(?:clock|time) limit'
    - 'type=timeout .{0,20}resource allocation expired'

Galaxy's runners:
  walltime:
    - 'ran longer than the maximum allowed job run time'
  cancelled:
    - 'job failed because it was cancelled'
    - 'job was removed from the HTCondor queue'
  stopped:
    - 'cluster node failure'

# ---- GPUs

CUDA:
  host_memory:
    - '(?:cuda(?:HostAlloc|MallocHost|HostRegister)|cuMem(?:HostAlloc|AllocHost|HostRegister)|hipHostMalloc).{0,120}(?:out.of.memory|MemoryAllocation)'
    - 'alloc.{0,40}(?:pinned (?:host )?memory|bytes on host|host memory)(?<=memory|n host)(?: of size|: )'
  gpu_memory:
    - '(?:cuda|hip)_?Error_?(?:MemoryAllocation|Out_?Of_?Memory)'
    - '(?:cublas|cudnn|cusparse|cusolver|cufft|curand|cutensor|hipblas|hipfft|miopen)\w{0,20}alloc(?:ation)?_?failed'
    - '(?:cuda|hip)Malloc.{0,120}(?:fail|error|returned)'
    - '(?:fail|error).{0,80}(?:cuda|hip)Malloc'
    - 'cuMemAlloc.{0,60}fail'
    - 'cuda (?:runtime |driver )?(?:error|failure)(?: code)?[ :=(#]*2\b'
    - 'thrust::system::detail::bad_alloc'
    - 'rmm::(?:bad_alloc|out_of_memory)'
    - 'bad_alloc.{0,60}\b(?:cuda|rmm)'
    - '(?:pycuda|cupy|cudf|pyopencl)[\w.]*MemoryError'
    - 'Kokkos.{0,60}(?:cuda|hip|sycl).{0,60}failed to allocat'
    - 'failed to allocate .{0,120}memory space .{0,10}(?:cuda|hip|sycl)'
    - 'NCudaLib::TOutOfMemoryError'
    - 'cudaSuccess.? failed in .{0,80}(?:alloc|DeviceMemory)'
    # Creating a handle does little but allocate on the device.
    - 'could not create cudnn handle: CUDNN_STATUS_INTERNAL_ERROR'
    - 'cufft ?(?:error|result)(?: code)?[ :=(#]+2\b'
    - '\(error-code 2\)'
  on_gpu:
    - 'an illegal memory access was encountered'
    # The source line that a traceback quotes.
    - '(?:\.cuda|\bto_gpu|\bto_device|\bmem_alloc)\('
    - '\b(?-i:cuda[A-Z])\w{1,40}(?:\(\))? failed'
  lookalike:
    - 'too many resources requested for launch'
    - '(?:cuda|hip)\w*(?:malloc|alloc).{0,100}(?:driver version is insufficient|no cuda-capable|invalid (?:argument|device)|illegal|initialization error|unknown error|not ?supported)'
    - 'out of resource: shared memory'
    - 'loaded runtime cudnn library'
  crash:
    - 'illegal memory access'
    - 'device-side assert'
  unrelated:
    - 'no kernel image is available'
    - 'driver version is insufficient'

PyTorch:
  host_memory:
    - 'DefaultCPUAllocator: (?:can.t allocate|not enough) memory'
    - 'Torch: not enough memory: you tried'
  gpu_memory:
    - '(?:torch(?:\.cuda)?\.|c10::(?:CUDA)?)OutOfMemoryError'
    - '\b(?:mps|npu|hpu|mlu|musa)(?: backend)? out of memory'
    - 'tried to allocate .{0,30}\bGPU \d'
    - 'allocation on device\b(?: \d+ would exceed|\s*$)'
    - 'NVML_SUCCESS == r INTERNAL ASSERT FAILED.{0,80}CUDACachingAllocator'
    - 'no available memory for the cache blocks'
    - 'KV cache is needed, which is larger than the available'
    - 'larger than the maximum number of tokens that can be stored in KV cache'
    - 'free memory on device .{0,60}less than desired'
    # Many training loops catch the GPU's error and print only this.
    - 'out of memory, (?:skipping|retrying) batch'
    - 'unable to find a valid cuDNN algorithm'
  warning:
    # Most often no algorithm's workspace fitted, but a bad install says the same.
    - 'unable to find a valid cuDNN algorithm'
  lookalike:
    - 'tried to allocate more than 1EB'
    - 'can ?not allocate memory block with size larger than'
    - 'storage size calculation overflowed'
    - 'unable to write to file </torch_'

TensorFlow, JAX and XLA:
  host_memory:
    - 'OOM when allocating.{0,240}by allocator (?:mkl)?cpu'
    - 'allocator \((?:mklcpu|cpu|(?:gpu|cuda)_host\w*)\) ran out of memory'
    - 'RESOURCE.EXHAUSTED: out of memory allocating \d+ bytes'
  gpu_memory:
    - 'OOM when allocating'
    - 'RESOURCE.?EXHAUSTED.{0,120}(?:out of memory|\bOOM\b|(?:failed|attempting) to (?:allocate|reserve))'
    - 'out of memory while trying to allocate \d'
    - 'ran out of memory in memory space (?:hbm|vmem)'
    - 'dst tensor is not initialized'
    - '(?:xla|jax)RuntimeError: (?:internal|unknown): .{0,60}failed to allocate'
    - 'allocator \(GPU_\d+_bfc\) ran out of memory'
  warning:
    - '(?:^|: )(?-i:W) (?:tensorflow|external)/(?!.*OP_REQUIRES)'
    - '^(?-i:W)\d{4} (?!.*OP_REQUIRES)'
    # The allocator asks again for a tenth less each time.
    - 'failed to allocate [\d.]+\w* \(\d+ bytes\) from device'
  ignore:
    - 'allocator.{0,200}(?:this is not a failure|performance gains)'
    - 'allocation of \d+ exceeds 10% of (?:free )?system memory'
    - 'list of allocated tensors when OOM happens.*'
  on_gpu:
    - 'blas \w{1,20} launch failed'
    - 'failed to get convolution algorithm'
    - '(?:dnn|blas) (?:library initialization failed|support)'

CuPy, ONNX Runtime, TensorRT and other frameworks:
  gpu_memory:
    - 'out of memory (?:allocating|to allocate) [\d,]+ bytes \((?:allocated so far|total)'
    - 'BFCArena.{0,120}(?:failed to allocate|is smaller than requested)'
    - 'check failed: error == cudaSuccess \(2 vs\. 0\)'
    - 'ggml_(?:backend_)?(?:cuda|vulkan|sycl|metal|opencl).{0,120}(?:failed to allocate|allocation .{0,40}failed|not enough|out of memory)'
    - 'failed to allocate (?:vulkan|sycl|metal)\d*'
    - 'kIOGPUCommandBufferCallbackErrorOutOfMemory'
    - '\[metal::malloc\].{0,80}(?:greater than the maximum|unable to allocate)'
    - 'enforce allocating <= available failed'
  on_gpu:
    - '\[(?-i:TRT)\]'
    - 'error code \d+: OutOfMemory'
    - 'pooled_storage_manager\.h'
  recovery:
    - 'skipping tactic'

ROCm:
  gpu_memory:
    - 'HSA_STATUS_ERROR_OUT_OF_RESOURCES'
    - 'roc(?:blas|sparse)_status_memory_error'

OpenCL, oneAPI and Vulkan:
  host_memory:
    - 'out_?of_?host_?memory'
  gpu_memory:
    - 'MEM_OBJECT_ALLOCATION_FAILURE'
    - 'mem(?:ory)? object allocation failure'
    - '\b(?-i:cl[A-Z]\w+).{0,30}(?:\(-4\)|[ :=]-4\b)'
    - '(?:\bCL|\bPI_ERROR|\bPI|\bUR_RESULT_ERROR)_OUT_OF_RESOURCES'
    - 'OutOfGPUMemoryError'
    - 'vk(?:AllocateMemory|Create\w+) failed:? -2\b'
    # One buffer is larger than the device allows.
    - 'clCreateBuffer.{0,40}(?:-61\b|INVALID_BUFFER_SIZE)'
    - 'syclMalloc DEVICE error'

# ---- Bioinformatics

Aligners:
  memory:
    - '--limitGenomeGenerateRAM\b.{0,40}is too small'
    - 'limitGenomeGenerateRAM=\d+ ?is too small'
    - 'cannot fit database'
    - '\bBLAST.{0,40}memory allocation'
    - '\[morecore\] \d+ bytes requested but not available'
  warning:
    - 'automatically (?:trying|retry)'
    - 'trying more economical parameters'
  ignore:
    # Bowtie's allowance for one read, set by --chunkmbs.
    - 'exhausted best-first chunk memory'

Assemblers:
  memory:
    - 'too many k-mers to fit into available memory'
    - 'you need approx\.? [\d.]+ ?GB of free RAM'
    - 'please set -m parameter to at least'
    - 'finished abnormally, (?:OS return value|err code): (?:12|-9)\b'
  ignore:
    - 'if it indicates bad_alloc.*'

Classifiers, phylogenetics, imaging and variant tools:
  memory:
    - 'memory required exceeds'
    - 'memory limit of 32-bit process exceeded'
    - 'insufficient (?:\w+ ){0,2}workspace'
    - 'uncaught exception: Out_of_memory'
    - 'requested memory .{0,40}exceeds'
    - 'memory fault in\b'
    # RELION's and Xmipp's arrays.
    - 'allocate: no space left(?! on)'
    - 'error in askMemory$'
  sigkill:
    # GTDB-Tk does not say how pplacer ended, which holds the whole reference tree and is most often killed.
    - 'error was encountered while running pplacer'
