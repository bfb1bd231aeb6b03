"""Many processes on one cache, many threads in one process, and forks among them."""

import signal
from concurrent.futures import ThreadPoolExecutor

from host_kernels import check_adding, run_python

from tilewright import _native


def test_eight_processes_share_a_cache_while_writers_die_and_entries_are_cut(tmp_path):
    # A limit on the size of files kills a process in the middle of writing an entry, which is the
    # first large file that it writes. The compiler is exempt.
    compiler = tmp_path / "cc"
    compiler.write_text('#!/bin/sh\nulimit -S -f "$(ulimit -H -f)"\nexec cc "$@"\n')
    compiler.chmod(0o700)
    code = """
        import contextlib, glob, multiprocessing, os, random, resource, signal, time

        def work(seed):
            for amount in random.Random(seed).choices(range(4), k=12):
                check_adding(amount)

        def die_writing(amount):
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, hard))
            tw.compile(adding(amount), target="cpu")

        def start(job, argument):
            process = multiprocessing.get_context("fork").Process(target=job, args=[argument])
            process.start()
            return process

        folder, draw = os.environ["TILEWRIGHT_CACHE_DIR"] + "/v1/", random.Random(0)
        victims = [start(die_writing, amount) for amount in (0, 1, 100, 101)]
        workers = [start(work, seed) for seed in range(8)]
        cuts = 0
        while any(worker.is_alive() for worker in workers):
            time.sleep(0.05)
            with contextlib.suppress(IndexError, FileNotFoundError):
                os.truncate(draw.choice(glob.glob(folder + "?" * 64)), draw.randrange(8000))
                cuts += 1
        for victim in victims:
            victim.join()
        for amount in (0, 1, 2, 3, 100, 101):
            check_adding(amount)
        print([worker.exitcode for worker in workers], cuts > 0)
        print([victim.exitcode for victim in victims[2:]])
        print({os.path.getsize(draft) for draft in glob.glob(folder + "*/entry")})
    """
    cache = {"TILEWRIGHT_CACHE_DIR": str(tmp_path), "TILEWRIGHT_FILE_CACHING_CAPACITY": "3"}
    workers, victims, drafts = run_python(code, CC=str(compiler), **cache)
    assert workers == f"{[0] * 8} True"
    assert victims == str([-signal.SIGXFSZ.value] * 2)
    assert drafts == "{4096}"


def test_threads_trace_compile_and_call_at_once(tmp_path, settings):
    settings(CACHE_DIR=tmp_path)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check_adding, [0, 1, 2, 3] * 6))
    assert len(_native.cache_entries()) == 4


def test_a_child_can_use_a_kernel_that_another_thread_was_compiling(tmp_path):
    # The compiler says when it has started, and goes on once the fork has been asked for.
    compiler = tmp_path / "cc"
    compiler.write_text('#!/bin/sh\necho > "$0.started"\nread line < "$0.go"\nexec cc "$@"\n')
    compiler.chmod(0o700)
    code = """
        import os, signal, threading
        started, go = os.environ["CC"] + ".started", os.environ["CC"] + ".go"
        os.mkfifo(started), os.mkfifo(go)
        kernel = tw.compile(adding(5))
        thread = threading.Thread(target=kernel, args=[np.zeros(8, "int32")])
        thread.start()
        open(started).read()
        os.register_at_fork(before=lambda: open(go, "w").close())
        if os.fork() == 0:
            signal.alarm(300)
            del os.environ["CC"]
            kernel(values := np.zeros(8, "int32"))
            check_adding(6)
            print(values.sum())
            os._exit(0)
        print(os.wait()[1])
    """
    assert run_python(code, CC=str(compiler), TILEWRIGHT_CACHE_DIR=str(tmp_path)) == ["40", "0"]
