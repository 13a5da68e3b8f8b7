from ._checker.check import check as check, hint as hint, mystery as mystery
from ._checker.exercise import exercise as exercise
from ._checker.limits import best_time as best_time, peak_memory as peak_memory
from ._checker.trial import Wrong as Wrong
from ._environment import doctor as doctor
from ._folders import sample as sample, scratch as scratch
from ._parts import available as available
from ._progress import progress as progress, recap as recap
from ._shell import load_ipython_extension as load_ipython_extension
