// Airflow hands a plugin no theme, but keeps its own in localStorage, which this page shares.
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

function isDark() {
  if (document.documentElement.dataset.airflow === "2") {
    // Airflow 2 darkens its pages by inverting them, frames included, and ignores the system.
    return !window.frameElement && localStorage.getItem("darkTheme") === "true";
  }
  const theme = localStorage.getItem("theme") ?? "system";
  return theme === "system" ? systemIsDark.matches : theme === "dark";
}

function followTheme() {
  document.documentElement.classList.toggle("dark", isDark());
}

followTheme();
addEventListener("storage", followTheme);
systemIsDark.addEventListener("change", followTheme);

if (window.frameElement) document.documentElement.classList.add("framed");

// Airflow 3's frame shares its origin with this page but ignores its targets, so a link that
// should fill the window is followed from Airflow's own document.
addEventListener("click", (event) => {
  const link = event.target.closest("a[target=_top]");
  if (!link || !window.frameElement?.hasAttribute("sandbox")) return;
  event.preventDefault();
  const outer = parent.document.createElement("a");
  outer.href = link.href;
  if (event.ctrlKey || event.metaKey || event.shiftKey) outer.target = "_blank";
  outer.click();
});
