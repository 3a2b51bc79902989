package identity

import (
	"strings"
	"testing"
	"time"
)

func TestPasswordHashes(t *testing.T) {
	hash := hashPassword("secret")
	if !strings.HasPrefix(hash, "$argon2id$v=19$m=19456,t=2,p=1$") || hash == hashPassword("secret") {
		t.Errorf("%s is not a salted Argon2id hash of the full cost", hash)
	}
	cheap := cheapHash("secret")
	for _, c := range []struct {
		stored, password string
		want             bool
	}{
		{hash, "secret", true},
		{cheap, "secret", true},
		{cheap, "Secret", false},
		{cheap, "", false},
		{cheap[:strings.LastIndex(cheap, "$")+1], "secret", false},
		{strings.Replace(cheap, "m=8", "m=x", 1), "secret", false},
		{"", "", false}, // a user without a password
	} {
		if got := passwordMatches(c.stored, c.password); got != c.want {
			t.Errorf("%q against %q: got %t", c.password, c.stored, got)
		}
	}
}

func TestALockoutIsForOneUserFromOneAddress(t *testing.T) {
	f := newFixture(t)
	fail := func(times int) {
		t.Helper()
		for range times {
			f.tryPassword(401, "alice", "wrong", "")
		}
	}
	fail(mostFailedLogins - 1)
	f.token("alice", "") // starts the count again, and so does a pause
	fail(mostFailedLogins - 1)
	f.now = f.now.Add(lockout)
	fail(mostFailedLogins)

	f.now = f.now.Add(lockout - time.Second)
	f.tryPassword(429, "alice", "secret", "")
	f.expect(429, "", "POST users/alice/password", `{'user':{'original_password':'secret','password':'new'}}`)
	f.token("root", "")
	f.from = "192.0.2.2"
	f.token("alice", "")
	f.from, f.now = "192.0.2.1", f.now.Add(time.Second)
	f.token("alice", "")
}

func TestTheGeneratedPasswordLastsUntilOneIsChosen(t *testing.T) {
	f := newFixture(t)
	generated := must(f.AdminPassword(t.Context()))
	f.equal("on another server", must(must(Open(t.Context(), f.store, f.Options)).AdminPassword(t.Context())), generated)
	admin := must(f.resume(t.Context(), f.tryPassword(201, AdminName, generated, "")))
	f.expect(200, f.token("root", "beta"), "PATCH users/"+admin.UserID, `{'user':{'password':'chosen'}}`)
	f.equal("once one is chosen", must(f.AdminPassword(t.Context())), "")
	f.tryPassword(401, AdminName, generated, "")
}
