// A request as a shell command.

import { token } from "./api.js";

const INLINE = 2000; // A larger image is read from its file by the command.

const quoted = (text) => `'${text.replace(/\p{Cc}/gu, "?").replaceAll("'", "'\\''")}'`;

export function curl({ kind, body, image }) {
  const value = (field) => {
    if (field?.base64?.length > INLINE) return `{"base64": "$(base64 < ${quoted(image.name)} | tr -d '\\n')"}`;
    return JSON.stringify(field ?? "ID FROM POST /networks").replace(/[\\$`]/g, "\\$&");
  };
  const lines = Object.entries(body).map(([name, field]) => `  "${name}": ${value(field)}`);
  const authorization = token() ? ' -H "Authorization: Bearer $BNNVERIFY_TOKEN"' : "";
  return `curl ${quoted(new URL(kind, location.href).href)}${authorization} --json @- <<END\n{\n${lines.join(",\n")}\n}\nEND`;
}
