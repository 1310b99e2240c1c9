"""A kind of site whose queue moves only when a test says so. It is added as any other package would add one."""

from glidepool.factory.sites.adapter import Adapter, Condition, Seen


class Gated(Adapter):
    """Each pilot is two files: TAG.sh, which a test may run, and TAG.state, which a test may rewrite."""

    poll = (0.2, 0.5)
    is_free_to_ask = True

    def submit(self, requests):
        self.folder.mkdir(parents=True, exist_ok=True)
        for request in requests:
            (self.folder / f"{request.pilot.tag}.sh").write_text(request.launcher)
            (self.folder / f"{request.pilot.tag}.state").write_text("queued")
            yield request.pilot.tag, request.pilot.tag

    def list(self, pilots):
        states = {path.stem: path.read_text() for path in self.folder.glob("*.state")}
        return {tag: Seen(tag, Condition(state or "queued")) for tag, state in states.items()}

    def cancel(self, pilots):
        for pilot in pilots:
            (self.folder / f"{pilot.tag}.cancelled").touch()
            (self.folder / f"{pilot.tag}.state").write_text("ended")

    def collect(self, pilots, outputs):
        for pilot in pilots:
            (self.folder / f"{pilot.tag}.state").unlink(missing_ok=True)
        texts = {
            pilot.tag: self.folder / f"{pilot.tag}.out" for pilot in pilots if pilot.tag in outputs
        }
        return {tag: path.read_text() for tag, path in texts.items() if path.exists()}
