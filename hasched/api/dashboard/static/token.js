// The token that this tab signed in with. It is kept for the tab alone, and sent only in headers.

const KEY = "token";

let token = stored((storage) => storage.getItem(KEY));
let refusal = null;

// The link that `hasched dev` prints has a token in its fragment, which no server is sent.
function signInFromLink() {
  const given = /^#token=([!-~]+)$/.exec(location.hash)?.[1];
  if (!given) return;
  signIn(given);
  history.replaceState(null, "", "#/");
}

signInFromLink();
addEventListener("hashchange", signInFromLink);

export const currentToken = () => token;

/** Null unless a token must be asked for. Then why the last one was refused, or "". */
export const whySignIn = () => refusal;

export function signIn(given) {
  [token, refusal] = [given, null];
  stored((storage) => storage.setItem(KEY, given));
}

export function signOut(cause = "") {
  [token, refusal] = [null, cause];
  stored((storage) => storage.removeItem(KEY));
}

/** A late answer to a request with an earlier token says nothing about the present one. */
export function noteRefusal(sent, cause) {
  if (sent === token && refusal === null) signOut(sent ? cause : "");
}

function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null; // Storage is switched off, so the token lasts as long as the page.
  }
}
