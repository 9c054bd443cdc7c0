// A job of many images: the way to one of them, and the list of those that are not proved.

import { go, link } from "./address.js";
import { poll } from "./api.js";
import { element } from "./dom.js";
import { VERDICTS } from "./words.js";

const PAGE = 100;
const LISTED = ["non_robust", "different", "unknown"];

/** Images are numbered as in their file, and a job may hold only some of them. */
export const firstImage = (job) => Number(job.request.select?.[0] ?? 0);

export function chooser(job, image) {
  const input = element("input", { id: "image", inputMode: "numeric", value: image });
  const onsubmit = (event) => {
    event.preventDefault();
    go({ image: input.value.trim() });
  };
  const range = ` of ${firstImage(job)} to ${firstImage(job) + job.total - 1} `;
  return element("form", { onsubmit }, element("label", {}, "Image ", input), range, element("button", { id: "show" }, "Show"));
}

/** For each verdict that is listed, the page of its images that holds `offset` or follows it. */
export function failingImages(job, offset) {
  const page = async (verdict) => {
    const from = job.verdicts[verdict] > PAGE ? offset : 0;
    return { verdict, from, ...(await poll(`jobs/${job.id}/verdicts?verdict=${verdict}&offset=${from}&limit=${PAGE}`)) };
  };
  return Promise.all(LISTED.filter((verdict) => job.verdicts[verdict]).map(page));
}

export function failingView(job, pages, shown) {
  const to = (offset, text, id = "") => {
    const image = firstImage(job) + offset;
    return element("a", { id: `image-${image}${id}`, href: link({ image }), ariaCurrent: offset === shown && !id ? "true" : null }, text ?? String(image));
  };
  return pages.map(({ verdict, from, items, next }) =>
    element(
      "p",
      { className: "images" },
      element("b", { className: verdict }, `${VERDICTS[verdict]}:`),
      from > 0 && to(0, "From the start", `-${verdict}`),
      items.map((item) => to(item.offset)),
      next !== null && to(next, "More", `-${verdict}`),
    ),
  );
}
