// The official MCP client, driven by lines of JSON: [tool, arguments], or [] to list the tools.
//
//     node client.mjs ARGUMENTS-OF-KAIZAFS-MCP...
import { createInterface } from "node:readline";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const client = new Client({ name: "test", version: "1" });
const args = ["mcp", ...process.argv.slice(2)];
await client.connect(new StdioClientTransport({ command: "kaizafs", args, env: process.env }));
for await (const line of createInterface({ input: process.stdin })) {
  const [name, input] = JSON.parse(line);
  const call = name ? client.callTool({ name, arguments: input }) : client.listTools();
  console.log(JSON.stringify(await call.catch((error) => ({ protocolError: error.message }))));
}
await client.close();
