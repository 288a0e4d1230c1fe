package protocol

import "bytes"

// The JSON methods of a peer.ID take as long as all the rest of an offer. So a Sync
// passes through these types, which have the same JSON with the owners left as text.

type syncText struct {
	Sync
	Push   *pushText   `json:"push,omitempty"`
	Answer *answerText `json:"answer,omitempty"`
}

type pushText struct {
	Push
	Offers []offerText `json:"offers"`
}

type answerText struct {
	Answer
	Offers []offerText `json:"offers,omitempty"`
}

type offerText struct {
	*Offer
	Owner string `json:"owner"`
}

func (m Sync) text() syncText {
	t := syncText{Sync: m}
	if m.Push != nil {
		t.Push = &pushText{*m.Push, formatOffers(m.Push.Offers)}
	}
	if m.Answer != nil {
		t.Answer = &answerText{*m.Answer, formatOffers(m.Answer.Offers)}
	}
	return t
}

func (t syncText) parse() (m Sync, err error) {
	if m = t.Sync; t.Push != nil {
		m.Push = new(t.Push.Push)
		m.Push.Offers, err = parseOffers(t.Push.Offers)
	}
	if t.Answer != nil && err == nil {
		m.Answer = new(t.Answer.Answer)
		m.Answer.Offers, err = parseOffers(t.Answer.Offers)
	}
	return m, err
}

func formatOffers(offers []Offer) []offerText {
	var owners IDCache
	texts := make([]offerText, len(offers))
	for i := range offers {
		texts[i] = offerText{&offers[i], owners.Text(offers[i].Owner)}
	}
	return texts
}

// parseOffers also leaves nothing to spare in what the ledger will keep.
func parseOffers(texts []offerText) (offers []Offer, err error) {
	if len(texts) == 0 {
		return nil, nil
	}
	var owners IDCache
	offers = make([]Offer, len(texts))
	for i, t := range texts {
		o := &offers[i]
		if t.Offer != nil {
			*o = *t.Offer
		}
		if o.Owner, err = owners.Parse(t.Owner); err != nil {
			return nil, err
		}
		if o.Sig = bytes.Clone(o.Sig); i > 0 && o.Bucket == offers[i-1].Bucket {
			o.Bucket = offers[i-1].Bucket
		}
	}
	return offers, nil
}
