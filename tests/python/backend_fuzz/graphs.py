"""The judge of random graphs."""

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
    program, error = shrink(program, error, compiler, shrink_seconds)
    comment = "".join(f"# {line}\n" for line in describe(error).splitlines())
    verdict.faults.append((symptom(error), program.script(compiler.target) + comment))
    return verdict
