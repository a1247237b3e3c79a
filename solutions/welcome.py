# %% [markdown]
# # Half Measures
#
# float16 halves a model's memory and can make it much faster. It also fails in ways that float32
# never does, and several of them raise no error. Each lesson here is a failure that people
# really reported. You watch it happen, find out why, and mend the code.
#
# Click a lesson to open it.

# %% [markdown]
# ## How a lesson goes
#
# 1. **Run the cells in order**, from the top. Where a lesson says **Predict**, guess before you
#    run the cell: a wrong guess is the quickest way to learn.
# 2. **Mend each exercise.** Its cell starts with `# exercise:` and holds broken code. Edit it,
#    run it, and run the check below it.
# 3. **Read what the check says.** A red "not yet" tells you what it saw and what it expected.
# 4. **Ask for a hint** in a new cell, with `lab.hint("the exercise's id")`. There are three, and
#    they cost nothing. After the third, `lab.solution(...)` shows a worked answer, unless your
#    instructor has turned that off.
#
# You need to have trained a model in Python before. You need no GPU, and no knowledge of what is
# inside a float. Each open lesson holds most of a gigabyte, so on a small machine or on Binder,
# choose **Kernel > Shut Down Kernel** when you leave one.
#
# Passed checks are remembered in this folder. On Binder the folder goes away after ten idle
# minutes, so download a notebook to keep it. For a fresh copy of a lesson, choose
# **File > New > Terminal** and run `halfmeasures reset 01`; your old copy is kept beside it.
#
# ## How far you are
#
# The map above is brought up to date each time that you start the course. For the checks that you
# have passed since, click the next cell and press Shift+Enter.

# %%
from halfmeasures import lab

lab.course_map()
