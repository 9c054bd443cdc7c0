// The address decides what is shown: #job=ID&image=NUMBER&from=OFFSET, where `from` pages the list of jobs.

export const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** The address with some parts changed. A null removes its part. */
export function link(changes) {
  return `#${new URLSearchParams(Object.entries({ ...address(), ...changes }).filter(([, value]) => value != null))}`;
}

export function go(changes) {
  location.hash = link(changes);
}
