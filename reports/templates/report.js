const named = document.querySelectorAll("[data-name]");
document.getElementById("filter").addEventListener("input", (event) => {
  const wanted = event.target.value.toLowerCase();
  for (const element of named) {
    element.hidden = !element.dataset.name.toLowerCase().includes(wanted);
  }
});
