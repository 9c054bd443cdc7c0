// Wires the form to the answer, the list of jobs and the curl command.

import { showJob } from "./answer.js";
import { call } from "./api.js";
import { curl } from "./curl.js";
import { byId, reporting } from "./dom.js";
import { completeRequest, request, setUpForm } from "./form.js";
import { JobList } from "./jobs.js";

async function open(id) {
  byId("answer").scrollIntoView({ behavior: "smooth", block: "nearest" });
  await showJob(id);
  await jobs.refresh();
}

async function submit() {
  byId("verify").disabled = true;
  try {
    const { kind, body } = await completeRequest();
    return await call("POST", `${kind}?wait=0.2`, JSON.stringify(body));
  } finally {
    byId("verify").disabled = false;
  }
}

function showCurl() {
  byId("curl").textContent = curl(request());
}

const jobs = new JobList(open);

setUpForm();
byId("query").addEventListener("input", showCurl);
byId("query").onsubmit = reporting(async (event) => {
  event.preventDefault();
  const job = await submit();
  await Promise.all([open(job.id), jobs.refresh()]);
});
byId("copy").onclick = reporting(() => {
  getSelection().selectAllChildren(byId("curl"));
  return navigator.clipboard?.writeText(byId("curl").textContent); // Plain HTTP on another host has no clipboard.
});
showCurl();
jobs.refresh();
