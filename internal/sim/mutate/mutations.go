package main

// mutations has the rules of the merge and of liveness, each named by what it upholds.
var mutations = []mutation{
	// What an entry must be.
	{"entries are well-formed", "merge/merge.go", "e.Check(j.Policy.MaxValue); err != nil", "e.Check(j.Policy.MaxValue); err != nil && !BROKEN"},
	{"entries are signed", "merge/merge.go", "return Unsigned, nil", "if !BROKEN { return Unsigned, nil }"},
	never("signatures are checked", "merge/merge.go", "!signatureKnown && !e.Verifies(j.Verify)"),
	never("stamps are checked", "replica/admit.go", "!in.StampVerifies(r.config.Network, r.config.Verify)"),
	never("the named owner is the signer", "merge/merge.go", "j.Policy.OwnerOf != nil"),
	never("entries fit their bucket", "merge/merge.go", "j.Policy.Validate != nil"),
	never("forbidden entries stay out", "merge/merge.go", "j.Permit != nil"),
	never("the future stays out", "merge/merge.go", "e.Version > j.Ceiling || e.UpdatedAt > int64(j.Ceiling/uint64(time.Second))"),
	{"limits hold", "replica/admit.go", "j.Policy); err != nil", "j.Policy); err != nil && !BROKEN"},

	// The order of writes.
	always("older entries are stale", "merge/merge.go", "j.Condemned != 0 && prior.Version > j.Condemned && in.Version <= j.Ceiling"),
	{"slow clocks condemn nothing", "replica/replica.go", "Condemned: r.clock.condemned()",
		"Condemned: map[bool]uint64{false: r.clock.condemned(), true: r.clock.ceiling()}[BROKEN && !r.clock.unset]"},
	never("an entry from the future gives way", "merge/merge.go", "order < 0"),
	never("what is collected stays out", "merge/merge.go", "len(held) == 0 && j.Policy.Forgetful()"),
	never("a dead owner's entries stay out", "merge/merge.go", "j.expiredOnArrival(held, in.Entry)"),
	never("a dead owner's entries are not replayed", "merge/merge.go", "!prior.Visible() && j.Vacant(prior.Entry)"),

	// Claims.
	{"a held key is not taken", "merge/claim.go", "return Verdict{Refused: Taken}", "if BROKEN { return displace(Lapsed) }; return Verdict{Refused: Taken}"},
	never("the earlier new claim wins", "merge/claim.go", "!vouched(in) && entry.Compare(record.Entry, holder.Entry) > 0"),
	never("conflicts are kept", "merge/claim.go", "prior != nil || len(held) < crowd"),
	always("rivals are bounded", "merge/claim.go", "len(held.Rivals()) < MaxRivals"),
	never("a key's records are bounded", "merge/claim.go", "idle && prior == nil && len(held) >= crowd"),
	always("only a trusted peer's word establishes", "merge/claim.go", "in.Trusted"),
	never("a trusted peer overrules a stranger", "merge/claim.go", "record.Standing == Established"),
	always("no word overrules an established claim", "merge/claim.go", "holder.Standing == Hearsay"),
	never("an update keeps its standing", "merge/claim.go", "!vouched(in) || record.Standing <= holder.Standing"),
	always("claims wait out their window", "replica/claims.go", "r.clock.now-holder.Since >= window"),
	{"a rival succeeds the holder", "merge/keystate.go", "heir := slices",
		"if BROKEN { for _, r := range rivals { s = s.Ranked(r, Lapsed) }; return s }; heir := slices"},
	skip("only the owner deletes", "merge/claim.go", "return Verdict{Refused: NotOwner}"),
	{"kept hosts wait for their owner", "merge/merge.go", "j.Policy.Reaps(e)", "(j.Policy.Reaps(e) || BROKEN && j.Policy.Reaped())"},

	// Observe.
	never("under observe the latest claim wins", "merge/claim.go", "entry.Compare(record.Entry, holder.Entry) < 0"),
	skip("observe reports a flawed entry", "merge/merge.go", "v.Observed, v.Detail = flaw.Observed, flaw.Detail"),
	skip("observe reports a taken key", "merge/claim.go", "v.Observed = Taken"),
	skip("observe reports a deleted key", "merge/claim.go", "v.Observed = NotOwner"),

	// Liveness.
	{"an owner has its whole lease", "replica/members.go", "silent >= m.lease && m.unreachable", "(BROKEN || silent >= m.lease) && m.unreachable"},
	{"an owner is dialled before it is dead", "replica/members.go", "&& m.unreachable {", "&& (BROKEN || m.unreachable) {"},
	skip("an answered dial is evidence", "replica/members.go", "if reached {\n\t\tr.Heard(owner)\n\t}"),
	skip("traffic is evidence", "replica/replica.go", "r.Heard(from)"),
	never("heartbeats are checked", "replica/gossip.go", "!r.config.Verify(beat.Owner, beat.SignedBytes(r.config.Network), beat.Sig)"),
	{"replayed heartbeats are no evidence", "replica/gossip.go", "r.onOldBeat(l, m, beat)", "if r.onOldBeat(l, m, beat); BROKEN && m.id != r.self { r.revive(m) }"},
	skip("an owner's own lease counts", "replica/gossip.go", "m.lease = min(max(time.Duration(beat.Lease)*time.Second, MinLease), MaxLease)"),
	{"no lease is too short", "replica/gossip.go", "time.Second, MinLease)", "time.Second, map[bool]time.Duration{false: MinLease}[BROKEN])"},
	{"no lease is too long", "replica/gossip.go", "), MaxLease)", "), map[bool]time.Duration{false: MaxLease, true: 1 << 62}[BROKEN])"},
	skip("a sleep renews every lease", "replica/replica.go", "r.wake()"),
	{"a start renews every lease", "replica/members.go", "r.believe(owner)\n", "if BROKEN { r.member(owner) } else { r.believe(owner) }\n"},
	skip("silent owners die", "replica/witnesses.go", "r.die(m)"),
	skip("the dead are reaped", "replica/replica.go", "r.reap()"),
	skip("a death ends conflicts", "replica/members.go", "r.endConflicts()"),
	{"only the dead are replaced", "merge/merge.go", "j.Life(e.Owner) == Dead", "(j.Life(e.Owner) == Dead || BROKEN && j.Life(e.Owner) == Doubted)"},

	// Our own absence.
	never("a minority gives nobody up", "replica/witnesses.go", "gone > here"),
	always("a minority does not wait for ever", "replica/witnesses.go", "r.clock.now-m.heard < m.lease+minorityLeases*r.config.Lease"),
	never("one neighbour is one witness", "replica/witnesses.go", "len(r.links) < 2"),
	never("an owner that ran all along gets its key back", "merge/claim.go", "owed(&record, holder)"),
	always("a death that most have seen is final", "replica/witnesses.go", "gone >= met"),
	never("an owner that was stopped yields", "replica/absence.go", "away > r.config.Lease+time.Second"),
	never("an owner that slept yields", "replica/clock.go", "r.clock.now-before > r.config.Lease"),
	never("a quick restart is no absence", "replica/absence.go", "r.clock.now-r.meta.Age >= r.config.Lease/2"),

	// Restored stores.
	never("nothing from the store is vouched for at first", "replica/absence.go", "record.Since < a.ended"),
	skip("a lost claim is signed away", "replica/holds.go", "r.yield()"),
	skip("a stored provisional claim starts again", "replica/absence.go", "r.retract(c, 0) // we have not seen its window end\n"),
	always("a stored claim is not signed again", "replica/admit.go", "r.wroteInThisRun(&own)"),
	skip("an amended claim that had ended is a new one", "replica/admit.go", "r.heedWithdrawal(c, in.Entry)"),
	skip("a restored owner is sent its later write", "replica/admit.go", "l.enqueue(queued{cell: c, owner: in.Owner, version: later.Version, amends: true})"),
	skip("a copy older than the tombstones is recognised", "replica/gossip.go", "r.heedOwnBeat(beat)"),
	{"each start has its own sequence numbers", "replica/replica.go", "r.meta.Epoch = c.Epoch", "if !BROKEN || r.meta.Epoch == 0 { r.meta.Epoch = c.Epoch }"},
}
