"""A bucket in memory, which can be out of reach for a while."""

from collections import defaultdict

from accelbench_provider.errors import StoreDenied, StoreError

_WRITES = ("create", "replace", "check_writable")


class MemoryStore:
    def __init__(self, url, injector, outages=(), fault="unreachable"):
        self.url = url
        # Each outage is a start and an end on the clock, and the roles that it cuts off.
        self.outages = list(outages)
        self._fault = fault
        self._injector = injector
        self._folders = defaultdict(dict)

    def create(self, name, data):
        return self._call("create", lambda: self._folder_of(name).setdefault(name, data) == data)

    def replace(self, name, data):
        self._call("replace", lambda: self._folder_of(name).update({name: data}))

    def read(self, name):
        return self._call("read", lambda: self._folder_of(name).get(name))

    def names(self, folder, after=""):
        return self._call("names", lambda: sorted(n for n in self._folders[folder] if n > after))

    def folders(self, folder):
        def folders():
            inside = (f for f, held in self._folders.items() if held and f.startswith(f"{folder}/"))
            return sorted({each.removeprefix(f"{folder}/").partition("/")[0] for each in inside})

        return self._call("folders", folders)

    def check_writable(self):
        self._call("check_writable", lambda: None)

    def _folder_of(self, name):
        return self._folders[name.rpartition("/")[0]]

    def _call(self, method, act):
        def send():
            timeline = self._injector.timeline
            is_affected = self._fault == "unreachable" or method in _WRITES
            for start, end, roles in self.outages if timeline.current and is_affected else ():
                if start <= timeline.now < end and timeline.current.role in roles:
                    self._injector.seen["a call met a store outage"] += 1
                    self._injector.on_fault(timeline.current.role)
                    kind = StoreDenied if self._fault == "read-only" else StoreError
                    raise kind(f"the bucket is {self._fault}")
            return act()

        return self._injector.call("store", method, send)
