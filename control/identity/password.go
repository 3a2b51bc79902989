package identity

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/argon2"
)

// Hashes are in the PHC string format, so their cost can rise without a migration.
const (
	costFormat  = "m=%d,t=%d,p=1"
	hashKiB     = 19 << 10
	hashPasses  = 2
	hashBytes   = 32
	hashesAtMax = 2 // at once, which bounds the memory and the cores that logins can take
)

func hashPassword(password string) string {
	salt := []byte(rand.Text())
	hash := argon2.IDKey([]byte(password), salt, hashPasses, hashKiB, 1, hashBytes)
	encode := base64.RawStdEncoding.EncodeToString
	return fmt.Sprintf("$argon2id$v=%d$"+costFormat+"$%s$%s", argon2.Version, hashKiB, hashPasses, encode(salt), encode(hash))
}

func isPasswordHash(hash string) bool { return strings.HasPrefix(hash, "$argon2id$") }

// passwordMatches takes as long when there is no hash, so that timing tells nobody which users exist.
func passwordMatches(stored, password string) bool {
	parts := strings.Split(stored, "$")
	if len(parts) != 6 {
		hashPassword(password)
		return false
	}
	var kib, passes uint32
	_, costErr := fmt.Sscanf(parts[3], costFormat, &kib, &passes)
	salt, saltErr := base64.RawStdEncoding.DecodeString(parts[4])
	want, hashErr := base64.RawStdEncoding.DecodeString(parts[5])
	return costErr == nil && saltErr == nil && hashErr == nil &&
		subtle.ConstantTimeCompare(want, argon2.IDKey([]byte(password), salt, passes, kib, 1, hashBytes)) == 1
}

const (
	mostFailedLogins = 10
	lockout          = 5 * time.Minute
)

// loginLimiter counts failures for each user and source address together, so that a
// stranger cannot lock a user out from everywhere.
type loginLimiter struct {
	slots chan struct{}

	mutex    sync.Mutex
	failures map[loginKey]failures
	prunedAt time.Time
}

type loginKey [sha256.Size]byte

type failures struct {
	count int
	last  time.Time
}

// check compares a password with its hash, unless there have been too many failures.
func (l *loginLimiter) check(ctx context.Context, now time.Time, who, source, hash, password string) error {
	select {
	case l.slots <- struct{}{}:
		defer func() { <-l.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	key := loginKey(sha256.Sum256([]byte(source + "\x00" + who)))
	if wait := l.wait(key, now); wait > 0 {
		return refuse(http.StatusTooManyRequests, "%d logins in a row have failed for this user from this address: try again in %s.",
			mostFailedLogins, wait.Round(time.Second))
	}
	matches := passwordMatches(hash, password)
	l.record(key, now, matches)
	if !matches {
		return errBadLogin
	}
	return nil
}

func (l *loginLimiter) wait(key loginKey, now time.Time) time.Duration {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if past := l.failures[key]; past.count >= mostFailedLogins {
		return lockout - now.Sub(past.last)
	}
	return 0
}

func (l *loginLimiter) record(key loginKey, now time.Time, succeeded bool) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	expired := func(_ loginKey, past failures) bool { return now.Sub(past.last) >= lockout }
	if now.Sub(l.prunedAt) > lockout {
		maps.DeleteFunc(l.failures, expired)
		l.prunedAt = now
	}
	if succeeded || expired(key, l.failures[key]) {
		delete(l.failures, key)
	}
	if !succeeded {
		l.failures[key] = failures{l.failures[key].count + 1, now}
	}
}
