// The form makes a job and puts it in the address. The answer and the list follow the address.

import { go } from "./address.js";
import { followAnswer, showRefused } from "./answer.js";
import { askForToken, call } from "./api.js";
import { byId } from "./dom.js";
import { clearRefusal, request, setUpForm, showRefusal } from "./form.js";
import { followJobs } from "./jobs.js";

function follow() {
  followAnswer();
  followJobs();
}

/** A disabled button would lose the focus, so it is only marked as busy. */
async function submit(event) {
  event.preventDefault();
  if (byId("verify").ariaDisabled) return;
  byId("verify").ariaDisabled = true;
  clearRefusal();
  try {
    const { kind, body } = await request();
    const job = await call("POST", `${kind}?wait=0.2`, { body: JSON.stringify(body) });
    go({ job: job.id, image: null, from: null });
  } catch (error) {
    go({ job: null, image: null });
    showRefused(showRefusal(error));
  } finally {
    byId("verify").ariaDisabled = null;
  }
}

setUpForm();
byId("query").onsubmit = submit;
byId("sign-in").onclick = () => askForToken().then(follow);
addEventListener("hashchange", ({ oldURL, newURL }) => {
  const [before, now] = [oldURL, newURL].map((url) => /job=(\w+)/.exec(url)?.[1]);
  if (now && now !== before) byId("title").scrollIntoView({ block: "center" });
  follow();
});
follow();
