"""The judge of random graphs."""

import os
import signal

from fuzz.worker import Died

from backend_fuzz.agreement import Verdict, describe, failure_of, symptom
from backend_fuzz.compiling import Compiler
from backend_fuzz.generate import generate
from backend_fuzz.programs import shrink


def judge(seed, compiler, peers=(), shrink_seconds=0):
    """A failure is excused if the same program fails in the same way with one of the peers."""
    program = generate(seed)
    error = failure_of(program.check, compiler)
    verdict = Verdict(foreign=compiler.foreign)
    verdict.counts.update(kernels=compiler.kernels, right=int(not error))
    if not error:
        return verdict
    for peer in peers:
        theirs = failure_of(program.check, Compiler(compiler.target, peer))
        if theirs and symptom(theirs) == symptom(error):
            verdict.counts[f"as wrong with {peer}"] += 1
            verdict.remark = f"as with {peer}, {symptom(error)}"
            return verdict
    verdict.faults.append(_fault(*shrink(program, error, compiler, shrink_seconds), compiler))
    return verdict


def _fault(program, error, compiler):
    comment = "".join(f"# {line}\n" for line in describe(error).splitlines())
    return symptom(error), program.script(compiler.target) + comment


def _death_of(function, *arguments):
    if not (child := os.fork()):
        failure_of(function, *arguments)
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return Died(signal.strsignal(-code)) if code < 0 else None


def explain_crash(seed, compiler, shrink_seconds):
    """For a new process, which has no threads yet and so can try each program in a fork."""
    program = generate(seed)
    failure_of(program.check, Compiler("cpu", "aot_eager"))  # It imports much.
    error = _death_of(program.check, compiler) or Died("but not when it ran again")
    smaller = shrink(program, error, compiler, shrink_seconds, _death_of)
    return Verdict(faults=[_fault(*smaller, compiler)])
