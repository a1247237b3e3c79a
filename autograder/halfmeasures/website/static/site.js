document.documentElement.classList.toggle("on-disk", location.protocol === "file:");
