// npm install onnxruntime-node && node predict_in_node.mjs model.onnx request.json
import { readFileSync } from "node:fs";

process.env.ORT_DISABLE_TELEMETRY = "1"; // before onnxruntime loads
const ort = await import("onnxruntime-node");

const session = await ort.InferenceSession.create(process.argv[2]);
const rows = JSON.parse(readFileSync(process.argv[3], "utf8")).instances;
const inputs = {};
for (const { name, type } of session.inputMetadata) {
  const missing = type === "string" ? "" : NaN;
  inputs[name] = new ort.Tensor(type, rows.map((row) => row[name] ?? missing));
}
for (const [name, output] of Object.entries(await session.run(inputs))) {
  console.log(`${name}: ${output.data.join(" ")}`);
}
