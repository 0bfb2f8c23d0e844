// Runs a real agent against a scripted model on the loopback.
//
//     node model.mjs STEPS.json PROGRAM ARGUMENTS...
//
// Prints a JSON list of what the agent sent: first its opening request, then what it added after
// each step. A step is a tool call, {name, input}, or for an agent that has no tools a reply, {text}.
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { networkInterfaces } from "node:os";
import { json } from "node:stream/consumers";

if (Object.keys(networkInterfaces()).join() !== "lo") {
  throw new Error("the agent must have no network but a loopback");
}
const [file, program, ...args] = process.argv.slice(2);
const steps = JSON.parse(readFileSync(file, "utf8"));
const heard = [];
let known = 0;

/** Notes what is new in the conversation, and gives the next step. */
function next(conversation) {
  const isEcho = (item) => ["assistant", "model"].includes(item.role) || item.type?.endsWith("_call");
  heard.push(JSON.stringify(conversation.slice(known).filter((item) => !isEcho(item))));
  known = conversation.length;
  const step = steps[heard.length - 1];
  if (step?.input?.file_path === "PLAN_FILE") {
    // In plan mode Claude Code chooses the name, and tells the model.
    [step.input.file_path] = heard[0].match(/\/[\w./-]+\/plans\/[\w-]+\.md/);
  }
  return step;
}

function anthropic(body, send) {
  const step = body.tools?.length ? next(body.messages) : undefined;
  const usage = { input_tokens: 1, output_tokens: 1 };
  const message = { id: `m${heard.length}`, type: "message", role: "assistant", model: body.model };
  send("message_start", { message: { ...message, content: [], usage } });
  const [content_block, delta] = step
    ? [
        { type: "tool_use", id: `toolu_${heard.length}`, name: step.name, input: {} },
        { type: "input_json_delta", partial_json: JSON.stringify(step.input) },
      ]
    : [{ type: "text", text: "" }, { type: "text_delta", text: "Done." }];
  send("content_block_start", { index: 0, content_block });
  send("content_block_delta", { index: 0, delta });
  send("content_block_stop", { index: 0 });
  send("message_delta", { delta: { stop_reason: step ? "tool_use" : "end_turn" }, usage });
  send("message_stop", {});
}

function openai(body, send) {
  const step = next(body.input);
  const id = `r${heard.length}`;
  const call = { call_id: id, name: step?.name, namespace: step?.namespace };
  let item = { type: "message", role: "assistant", content: [{ type: "output_text", text: "Done." }] };
  if (typeof step?.input === "string") {
    item = { ...call, type: "custom_tool_call", input: step.input };
  } else if (step) {
    item = { ...call, type: "function_call", arguments: JSON.stringify(step.input) };
  }
  send("response.created", { response: { id } });
  send("response.output_item.done", { item });
  send("response.completed", { response: { id } });
}

function gemini(body, send) {
  const step = next(body.contents);
  const part = step ? { functionCall: { name: step.name, args: step.input } } : { text: "Done." };
  const candidate = { content: { role: "model", parts: [part] }, finishReason: "STOP" };
  send(undefined, { candidates: [candidate], usageMetadata: { promptTokenCount: 1 } });
}

function chat(body, send) {
  // A request with no tools is for a title, unless the steps have none either.
  const step = body.tools?.length || steps[0]?.text ? next(body.messages) : undefined;
  const call = { name: step?.name, arguments: JSON.stringify(step?.input) };
  const delta = step?.name
    ? { tool_calls: [{ index: 0, id: `c${heard.length}`, type: "function", function: call }] }
    : { content: step?.text ?? "Done." };
  const chunk = (choice) => send(undefined, { id: "c", model: body.model, choices: [{ index: 0, ...choice }] });
  chunk({ delta: { role: "assistant", ...delta } });
  chunk({ delta: {}, finish_reason: step?.name ? "tool_calls" : "stop" });
}

const APIS = {
  "/v1/messages": anthropic,
  "/v1/responses": openai,
  "/v1/chat/completions": chat,
  "/v1beta/models/gemini-2.5-pro:streamGenerateContent": gemini,
};

const server = createServer(async (request, response) => {
  const api = APIS[request.url.split("?")[0]];
  if (!api || request.method !== "POST") return response.writeHead(404).end();
  const body = await json(request);
  if (api === chat && !body.stream) {
    // aider asks in this way for a commit's message.
    const message = { role: "assistant", content: next(body.messages).text };
    response.writeHead(200, { "content-type": "application/json" });
    return response.end(JSON.stringify({ choices: [{ index: 0, message, finish_reason: "stop" }] }));
  }
  response.writeHead(200, { "content-type": "text/event-stream" });
  api(body, (type, data) => {
    if (type) response.write(`event: ${type}\n`);
    response.write(`data: ${JSON.stringify({ type, ...data })}\n\n`);
  });
  response.end();
});

server.listen(8099, "127.0.0.1", () => {
  spawn(program, args, { stdio: ["ignore", 2, 2] }).on("exit", (status) => {
    process.stdout.write(JSON.stringify(heard), () => process.exit(status ?? 1));
  });
});
