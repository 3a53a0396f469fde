"""Log the stack with MLflow in a local folder, and load it back as a model that MLflow can serve.

MLflow keeps the stack's own file, so the model opens under later versions of every library.
"""

from pathlib import Path

import mlflow
import numpy as np
import pandas as pd

import stacklite as sl


class Stack(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        self.stack = sl.load(context.artifacts["stack"])

    def predict(self, context, model_input: pd.DataFrame, params=None):
        return sl.predict(self.stack, model_input)


mlflow.models.set_model(Stack())  # MLflow stores this script as the model's code, and pickles nothing

if __name__ == "__main__":
    stack, X = sl.load("diabetes.stack"), pd.read_csv("patients.csv")
    y = X.pop("progression")

    mlflow.set_tracking_uri(f"sqlite:///{Path('mlflow.db').resolve()}")
    with mlflow.start_run(tags=dict(stack.metadata)):
        mlflow.log_metric("mean_absolute_error", np.abs(sl.predict(stack, X) - y).mean())
        logged = mlflow.pyfunc.log_model(
            name="diabetes",
            python_model=__file__,
            artifacts={"stack": "diabetes.stack"},
            input_example=X[:2],
            pip_requirements=[f"stacklite=={sl.__version__}"],
        )

    predictions = mlflow.pyfunc.load_model(logged.model_uri).predict(X)
    print(logged.model_uri, predictions[:3])
    assert np.array_equal(predictions, sl.predict(stack, X))
