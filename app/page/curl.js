// A stored job's request as a shell command. What was too long to keep is read from its file.

import { token } from "./api.js";

const WAIT = 3600; // The most that the service allows.
const FILES = ["network", "second", "image", "images", "labels", "features", "property"];

const quoted = (text) => `'${text.replace(/\p{Cc}/gu, "?").replaceAll("'", "'\\''")}'`;
const encoded = (name) => `{"base64": "$(base64 < ${quoted(name)} | tr -d '\\n')"}`;

export function curl({ kind, request: { file_names: names, ...body }, total }) {
  const line = ([name, value]) => {
    if (!value?.omitted) return `"${name}": ${JSON.stringify(value).replace(/[\\$`]/g, "\\$&")}`;
    if (name === "dimacs") return `"network": ${encoded(names?.dimacs ?? "FORMULA_FILE")}`;
    if (!FILES.includes(name)) return `"${name}": $(cat ${name.toUpperCase()}_FILE)`;
    return `"${name}": ${encoded(names?.[name] ?? `${name.toUpperCase()}_FILE`)}`;
  };
  const url = quoted(new URL(`${kind}?wait=${WAIT}`, location.href).href);
  const authorization = token() ? ' -H "Authorization: Bearer $BNNVERIFY_TOKEN"' : "";
  const note = total * (body.timeout ?? 60) > WAIT ? `# If it takes over an hour, ask again at /jobs/ID?wait=${WAIT}\n` : "";
  return `${note}curl ${url}${authorization} --json @- <<END\n{\n  ${Object.entries(body).map(line).join(",\n  ")}\n}\nEND`;
}
