// TensorBoard would take the end of the session for a dead server.
const send = XMLHttpRequest.prototype.send;
XMLHttpRequest.prototype.send = function (body) {
  this.addEventListener("load", () => {
    if (this.status !== 401) return;
    const next = location.pathname + location.search + location.hash;
    location.replace(`/login?${new URLSearchParams({ next })}`);
  });
  send.call(this, body);
};
