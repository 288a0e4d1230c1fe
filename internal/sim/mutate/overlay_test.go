package main

import "testing"

const root = "../../.."

func TestEveryMutationAppliesToTheCodeAsItIs(t *testing.T) {
	if _, err := mutated(root, mutations); err != nil {
		t.Error(err)
	}
	rules := map[string]bool{}
	for _, m := range mutations {
		if rules[m.rule] {
			t.Errorf("two mutations are called %q", m.rule)
		}
		rules[m.rule] = true
	}
}

func TestAMutationThatDoesNotApplyOnceIsAnError(t *testing.T) {
	for _, text := range []string{"no such text", "Verdict"} {
		if _, err := mutated(root, []mutation{never("a rule", "merge/merge.go", text)}); err == nil {
			t.Errorf("%q is replaced", text)
		}
	}
}
