"""From a raw table to a leaderboard, a plot and a saved file, which go into the current folder.

    python examples/adult_starter.py path/to/adult.csv

Data: Ronny Kohavi and Barry Becker, UCI Adult.
"""

import sys

import pandas as pd
from sklearn.model_selection import train_test_split

import stacklite as sl

X = pd.read_csv(sys.argv[1], skipinitialspace=True, na_values="?")
X, X_test, y, y_test = train_test_split(X.drop(columns="income"), X["income"], random_state=0)

stack = sl.fit_stack(sl.starter_spec(X, y), X, y)
board = sl.leaderboard(stack, X_test, y_test)
print(board.round(4))
sl.plot_leaderboard(board).figure.savefig("adult.png")
sl.save(stack, "adult.stack", pickles=False)
print(sl.predict(sl.load("adult.stack"), X_test.head()))
