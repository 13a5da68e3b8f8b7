"""Test a course's own checks, with the grader's runner.

_mutants    copies of a model answer, with one slip each
_mutation   tries those on the check
_verify     a lesson as the instructor wrote it, as the student gets it, and mutated
"""

from colmajor.course._verifying._mutants import read_equivalents
from colmajor.course._verifying._mutation import counts, findings, try_mutants
from colmajor.course._verifying._verify import Verification

__all__ = ["Verification", "counts", "findings", "read_equivalents", "try_mutants"]
