# SPDX-License-Identifier: MIT
# `make install`; `make deb`, which packs the same files; and `make image`.
PREFIX ?= /usr/local
SBINDIR ?= $(PREFIX)/sbin
DATADIR ?= $(PREFIX)/share
DOCDIR ?= $(DATADIR)/doc/headgate
UNITDIR ?= $(PREFIX)/lib/systemd/system
SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX)),,$(PREFIX))/etc

PACKAGING := scripts/packaging
RULES_FILE = $(DESTDIR)$(SYSCONFDIR)/headgate/headgate.yaml

# $(call install_text,SOURCE,TARGET), with the places filled in.
install_text = sed 's|@SBINDIR@|$(SBINDIR)|; s|@SYSCONFDIR@|$(SYSCONFDIR)|; s|@DOCDIR@|$(DOCDIR)|' \
	$(1) | install -D -m 644 /dev/stdin "$(DESTDIR)$(2)"

.PHONY: install deb image

install: all $(BUILD)/headgate.8 $(BUILD)/headgate.5 $(BUILD)/headgate.yaml
	install -D -m 755 $(BUILD)/headgate "$(DESTDIR)$(SBINDIR)/headgate"
	test -e "$(RULES_FILE)" || install -D -m 644 $(BUILD)/headgate.yaml "$(RULES_FILE)"
	install -d -m 755 "$(DESTDIR)$(SYSCONFDIR)/headgate/rules.d"
	$(call install_text,$(PACKAGING)/headgate.service,$(UNITDIR)/headgate.service)
	$(call install_text,$(PACKAGING)/completion.bash,$(DATADIR)/bash-completion/completions/headgate)
	$(call install_text,$(BUILD)/headgate.8,$(DATADIR)/man/man8/headgate.8)
	$(call install_text,$(BUILD)/headgate.5,$(DATADIR)/man/man5/headgate.yaml.5)
	find LICENSE $(wildcard README.md) docs -path docs/dev -prune -o -type f \
		-exec install -D -m 644 {} "$(DESTDIR)$(DOCDIR)/{}" \;

$(BUILD)/headgate.8: $(PACKAGING)/headgate.8.md
$(BUILD)/headgate.5: docs/configuration.md docs/bans.md docs/fleet.md
$(BUILD)/headgate.8 $(BUILD)/headgate.5: $(BUILD)/headgate.%: $(BUILD)/headgate $(PACKAGING)/man-page
	$(PACKAGING)/man-page $* $(BUILD)/headgate >$@

$(BUILD)/headgate.yaml: $(PACKAGING)/headgate.yaml $(BUILD)/headgate
	cp $< $@
	$(BUILD)/headgate config --default >>$@

deb: all
	rm -rf $(BUILD)/deb
	$(MAKE) install DESTDIR=$(BUILD)/deb/debian/headgate PREFIX=/usr UNITDIR=/lib/systemd/system
	$(PACKAGING)/build-deb $(BUILD)/deb $(VERSION) $(BUILD)

image: all $(BUILD)/headgate.yaml
	$(PACKAGING)/build-image $(BUILD)/headgate $(BUILD)/headgate.yaml $(VERSION) \
		$(BUILD)/headgate-$(VERSION).oci.tar
