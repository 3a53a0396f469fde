"""Four blended members on scikit-learn's breast cancer data, beside scikit-learn's own stack.

python examples/breast_cancer.py
"""

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier, StackingClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import accuracy_score, f1_score, precision_score, recall_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import stacklite as sl

X, y = load_breast_cancer(return_X_y=True)
X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, random_state=42)

members = {
    "forest": (RandomForestClassifier(random_state=0), range(20, 30)),
    "logistic": (make_pipeline(StandardScaler(), LogisticRegression()), range(30)),
    "tree": (DecisionTreeClassifier(max_depth=4, random_state=0), range(10)),
    "ridge": (RidgeClassifier(), range(10, 30)),
}
meta = make_pipeline(StandardScaler(), LogisticRegression())
spec = sl.StackSpec(
    [
        sl.ModelSpec(name, model, features=columns, serve="blend")
        for name, (model, columns) in members.items()
    ],
    meta=meta,
    passthrough=True,
)
stack = sl.fit_stack(spec, X, y)

# The ridge classifier has no probabilities, so its column holds scores, which turn at 0.
predicted = {
    name: sl.blend_predict(member, X_test).values[:, 0] > (0.5 if member.kind == "probability" else 0)
    for name, member in stack.members.items()
}
predicted["stacklite"] = sl.predict(stack, X_test)

pipelines = [
    (name, make_pipeline(make_column_transformer(("passthrough", list(columns))), model))
    for name, (model, columns) in members.items()
]
theirs = StackingClassifier(pipelines, meta, cv=list(stack.folds), passthrough=True).fit(X, y)
predicted["scikit-learn (refits)"] = theirs.predict(X_test)

metrics = {"accuracy": accuracy_score, "precision": precision_score, "recall": recall_score, "F1": f1_score}
scores = {
    title: {name: metric(y_test, p) for name, p in predicted.items()} for title, metric in metrics.items()
}
print(pd.DataFrame(scores).round(3))
