package token

// guestRoom stands where a token has its secret room. The recovery key follows it there.
const guestRoom = "guest"

// ForGuest returns what a guest's invite holds in place of the token: the network's ID and
// its admins' public keys. Nothing in it finds the network or proves membership.
func (n Network) ForGuest() Network {
	guest := Network{Guest: true, KeptID: n.ID().String(), RoomName: guestRoom, Admin: n.Admin, GainedRecovery: n.GainedRecovery, MaxMessageSize: n.MaxMessageSize}
	if key := n.Recovery(); key != "" {
		return guest.WithRecovery(key)
	}
	return guest
}
