// A page opened from a folder may start no Worker, so the search runs in a hidden frame there.
// The theme would fetch a script for this from the network, unless one of this name is given.
if (location.protocol === "file:") {
  window.Worker = class {
    constructor(url) {
      this.frame = document.body.appendChild(document.createElement("iframe"));
      this.frame.hidden = true;
      this.scope = this.frame.contentWindow;
      this.scope.postMessage = (data) => this.onmessage?.({ data });
      this.loaded = new Promise((onload) => {
        const script = this.scope.document.createElement("script");
        this.scope.document.head.append(Object.assign(script, { src: url, onload }));
      });
    }

    postMessage(message) {
      const data = structuredClone(message);
      this.loaded.then(() => this.scope.dispatchEvent(new MessageEvent("message", { data })));
    }

    terminate() {
      this.frame.remove();
    }
  };
}
