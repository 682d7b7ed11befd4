// Calls the worker with @grpc/grpc-js or node:http. `run` describes the input and output.
"use strict";

const { once } = require("node:events");
const http = require("node:http");
const path = require("node:path");
const readline = require("node:readline");
const { text } = require("node:stream/consumers");
const { promisify } = require("node:util");
const grpc = require("@grpc/grpc-js");
const loader = require("@grpc/proto-loader");

function overGrpc(address) {
  const { drill } = grpc.loadPackageDefinition(loader.loadSync(path.join(__dirname, "work.proto")));
  const client = new drill.Work(address, grpc.credentials.createInsecure());
  const call = promisify(client.Do).bind(client);
  return async (body) => (await call({ body })).body;
}

function overHttp(address) {
  const agent = new http.Agent({ keepAlive: true });
  return async (job) => {
    const request = http.request(`http://${address}/work`, { method: "POST", agent }).end(job);
    const [response] = await once(request, "response");
    const reply = await text(response);
    if (response.statusCode !== 200) throw new Error(`status ${response.statusCode}`);
    return reply;
  };
}

const [protocol, address] = process.argv.slice(2);
const call = { grpc: overGrpc, http: overHttp }[protocol](address);
const jobs = readline.createInterface({ input: process.stdin });
jobs.on("line", async (job) => {
  const outcome = await call(job).then(
    (reply) => `ok ${reply}`,
    (error) => `failed ${JSON.stringify(error.message)}`,
  );
  console.log(job.split(" ")[0], outcome);
});
jobs.on("close", () => process.exit());
console.log("ready");
