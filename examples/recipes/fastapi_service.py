"""Serve the stack with FastAPI, and validate each request against the file's own JSON Schema.

Run as a script, it starts the service on 127.0.0.1, calls it and stops. To keep it running:

    uvicorn fastapi_service:app
"""

import socket
import threading
from typing import Annotated, Any

import httpx
import pandas as pd
import uvicorn
from fastapi import Body, FastAPI, HTTPException
from jsonschema import Draft202012Validator

import stacklite as sl

stack = sl.load("diabetes.stack")
schema = sl.input_schema(stack)
validator = Draft202012Validator(schema)
app = FastAPI(version=stack.metadata["version"])


@app.post("/predict", openapi_extra={"requestBody": {"content": {"application/json": {"schema": schema}}}})
def predict(row: Annotated[dict[str, Any], Body()]) -> dict[str, float]:
    if faults := [f"{fault.json_path}: {fault.message}" for fault in validator.iter_errors(row)]:
        raise HTTPException(422, faults)
    try:
        return {"prediction": sl.predict(stack, row).item()}
    except sl.InputError as error:  # a value that has the right type, but that a model cannot take
        raise HTTPException(422, [str(error)]) from error


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))  # any free port
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()

    patient = pd.read_csv("patients.csv").drop(columns="progression").iloc[0].to_dict()
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    with httpx.Client(base_url=address, trust_env=False) as client:
        good = client.post("/predict", json=patient)
        bad = client.post("/predict", json=patient | {"bmi": "high"})
    server.should_exit = True
    thread.join()

    print(good.status_code, good.json())
    print(bad.status_code, bad.json())
    assert good.json() == {"prediction": sl.predict(stack, patient).item()}
    assert bad.status_code == 422
    assert "bmi" in bad.text
