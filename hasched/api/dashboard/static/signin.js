// The sign-in form, shown in place of any page while the API wants a token.

import { h } from "./dom.js";
import { prose } from "./parts.js";
import { signIn } from "./token.js";
import { sentence } from "./words.js";

export function signInPage(refusal, onSignIn) {
  const submit = (event) => {
    event.preventDefault();
    signIn(event.target.querySelector("input").value.trim());
    onSignIn();
  };
  const field = h("input", {
    type: "password",
    required: true,
    // An HTTP header can carry no other characters.
    pattern: "\\s*[!-~]+\\s*",
    title: "The token alone, with no name or scope",
    autocomplete: "current-password",
    "aria-describedby": "token-help",
  });
  const help =
    "The scope `read` is enough. `hasched token add` makes one; with `hasched dev`, " +
    "`hasched token show` prints one. Only this tab keeps it.";
  return h(
    "form.card.sign-in",
    { onsubmit: submit, "aria-label": "Sign in" },
    h("h1", "Sign in"),
    refusal && h("p.refusal", { role: "alert" }, sentence(refusal)),
    h("label", "Token", field),
    h("p.muted", { id: "token-help" }, prose(help)),
    h("button.button", "Sign in"),
  );
}
