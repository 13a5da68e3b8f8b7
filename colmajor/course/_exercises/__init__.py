"""The checks of the built-in exercises, one module for each lesson.

A check has the name of the student's function, and is given a `Trial` of it, `t`. It loops over
inputs with `t.each`, calls the answer with `t.call`, and compares with `t.expect`. Each `Wrong`
computes what an answer with one common mistake would give, so that the verdict can name it.
`t.explain_error` does the same for an exception. docs/contributing.md says how to add an exercise.
"""
