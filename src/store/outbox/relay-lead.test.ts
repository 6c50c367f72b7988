import { expect, test, vi } from 'vitest'
import { deferred } from '../../common/wait.js'
import { RelayLead } from './relay-lead.js'

test('a renewal that is answered after its term was ended does not revive the term', async () => {
  const asked = deferred()
  const answer = deferred()
  const renewLead = () => {
    asked.resolve()
    return answer.promise
  }
  const takeLead = vi.fn(async () => true)
  const lead = new RelayLead({ takeLead, renewLead })
  await lead.refresh()
  const first = lead.term
  const renewing = lead.refresh({ now: true })
  await asked.promise
  lead.endTerm()
  answer.resolve(true)
  await renewing
  expect(lead.term).toBeUndefined()

  await lead.refresh()
  expect(takeLead).toHaveBeenCalledTimes(2)
  expect(lead.term).toBeDefined()
  expect(lead.term).not.toBe(first)
})
