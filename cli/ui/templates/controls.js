// The form's controls, each read and written as the texts that stand for it in the address.

class Control {
  constructor(element) {
    this.element = element;
    this.name = element.dataset.name;
    this.kind = element.dataset.kind;
    this.usual = element.dataset.default;
    this.when = JSON.parse(element.dataset.when ?? "null");
    this.input = element.querySelector("input, select");
    this.slider = element.querySelector("[type=range]");
    this.isFactor = this.slider?.classList.contains("factor");
    this.uploadKey = "";
  }

  get boxes() {
    return [...this.element.querySelectorAll("[type=checkbox]")];
  }

  get text() {
    if (this.kind === "upload") return this.uploadKey;
    if (this.kind === "switch") return this.input.checked ? "on" : "";
    return this.input.value.trim();
  }

  // A control at its default, or one that cannot act, stays out of the address.
  get texts() {
    if (this.kind === "switches_off") return this.boxes.filter((box) => !box.checked).map((box) => box.value);
    return this.input.disabled || ["", this.usual].includes(this.text) ? [] : [this.text];
  }

  set texts(texts) {
    const text = texts[0] ?? this.usual;
    if (this.kind === "switches_off") for (const box of this.boxes) box.checked = !texts.includes(box.value);
    else if (this.kind === "switch") this.input.checked = text === "on";
    else if (this.kind === "upload") this.showFile(text, "a file that is not on the server");
    else this.input.value = text;
    this.placeSlider();
    if (texts.length) this.reveal();
  }

  showFile(key, name) {
    const line = this.element.querySelector(".file");
    this.uploadKey = key;
    this.input.value = "";
    this.input.hidden = Boolean(key);
    line.hidden = !key;
    line.firstElementChild.textContent = name;
  }

  // `scale` is a block's measured figure, or else the slider's greatest value. A block that the GPU lacks has none.
  setScale(scale) {
    this.scale = scale;
    if (this.isFactor) {
      this.input.placeholder = scale ?? "";
      this.element.hidden = scale === undefined && !this.text;
    } else this.slider.max = scale;
    this.placeSlider();
  }

  restAt(value) {
    this.resting = this.input.placeholder = value;
    this.placeSlider();
  }

  placeSlider() {
    if (!this.slider) return;
    if (this.isFactor) this.slider.value = this.text ? Math.log2(this.text / this.scale) || 0 : 0;
    else this.slider.value = this.text || this.resting || this.slider.max;
  }

  followSlider() {
    const position = Number(this.slider.value);
    if (!this.isFactor) this.input.value = position;
    else if (position === 0) this.input.value = "";
    else {
      const value = this.scale * 2 ** position;
      this.input.value = this.kind === "count" ? Math.max(1, Math.round(value)) : Number(value.toPrecision(5));
    }
  }

  enable(isActive) {
    this.element.classList.toggle("inactive", !isActive);
    for (const input of this.element.querySelectorAll("input, select")) input.disabled = !isActive;
  }

  showError(message) {
    this.element.querySelector(".error").textContent = message;
    if (!message) return this.input.removeAttribute("aria-invalid");
    this.input.setAttribute("aria-invalid", "true");
    this.reveal();
    this.element.scrollIntoView({ block: "nearest" });
  }

  reveal() {
    for (let group = this.element; (group = group.parentElement.closest("details")); ) group.open = true;
  }
}

const controls = new Map([...document.querySelectorAll(".control")].map((each) => [each.dataset.name, new Control(each)]));

function enableControls() {
  for (const control of controls.values()) {
    const { when } = control;
    if (when) control.enable((controls.get(when.control).text === when.text) === when.equal);
  }
}

function readForm() {
  enableControls();
  return new URLSearchParams([...controls.values()].flatMap((each) => each.texts.map((text) => [each.name, text])));
}

function writeForm(query) {
  for (const control of controls.values()) control.texts = query.getAll(control.name);
  enableControls();
}
