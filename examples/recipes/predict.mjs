// Predict with an exported stack: node predict.mjs FILE.onnx < rows.json
// The rows are a JSON list of objects. The graph has one input for each column that a model reads.
import { json } from "node:stream/consumers";
import ort from "onnxruntime-node";

const session = await ort.InferenceSession.create(process.argv[2]);
const rows = await json(process.stdin);

// A missing number is NaN, and missing text is "".
const READERS = { float64: (value) => value ?? NaN, string: (value) => value ?? "", int64: BigInt };
const columns = session.inputMetadata.map(({ name, type, shape }) => {
  const values = rows.map((row) => READERS[type](row[name]));
  return [name, new ort.Tensor(type, values, [rows.length, ...shape.slice(1)])];
});

const { prediction } = await session.run(Object.fromEntries(columns));
console.log(JSON.stringify(Array.from(prediction.data)));
