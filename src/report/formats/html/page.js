"use strict";

// A link may lead into a section that is folded.
function revealTarget() {
  const target = document.getElementById(location.hash.slice(1));
  const fold = target?.closest("details");
  if (!fold) return;
  fold.open = true;
  target.scrollIntoView();
}

addEventListener("hashchange", revealTarget);
revealTarget();

for (const commands of document.querySelectorAll("pre.commands")) {
  const button = document.createElement("button");
  button.textContent = "Copy";
  button.addEventListener("click", async () => {
    // A page that is served without TLS has no clipboard, so the text is selected too.
    getSelection().selectAllChildren(commands);
    await navigator.clipboard?.writeText(commands.textContent);
    button.textContent = navigator.clipboard ? "Copied" : "Selected";
  });
  commands.before(button);
}
