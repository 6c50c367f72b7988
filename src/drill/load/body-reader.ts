import type { AnswerFacts } from '../timeline.js'

const [QUOTE, BACKSLASH, OPEN_BRACE, CLOSE_BRACE, OPEN_BRACKET, CLOSE_BRACKET] = Buffer.from('"\\{}[]')
const HEAD_BYTES = 64
/** Comments and scripts may follow the closing tag of a page, so the tag is looked for anywhere. */
const END_OF_HTML = /<\/html>/i
const MIN_OVERLAP_BYTES = '</html>'.length

/** Learns what the diagnosis needs to know about a response's body, chunk by chunk, and keeps none of the body. */
export class BodyReader {
  #bytes = 0
  #format: 'json' | 'html' | 'other' | undefined
  #missingTexts: readonly Buffer[]
  /** The last bytes read so far, kept because an expected text may straddle two chunks. */
  #overlap: Buffer | undefined
  #htmlEnded = false
  readonly #json = { depth: 0, inString: false, escaped: false }

  constructor(expectedTexts: readonly Buffer[] = []) {
    this.#missingTexts = expectedTexts
  }

  add(chunk: Buffer): void {
    this.#bytes += chunk.length
    this.#format ??= formatOf(chunk)
    if (this.#format === 'json') this.#followNesting(chunk)
    const awaitsHtmlEnd = this.#format === 'html' && !this.#htmlEnded
    if (!awaitsHtmlEnd && this.#missingTexts.length === 0) return
    const recent = this.#overlap ? Buffer.concat([this.#overlap, chunk]) : chunk
    if (awaitsHtmlEnd) this.#htmlEnded = END_OF_HTML.test(recent.toString('latin1'))
    this.#missingTexts = this.#missingTexts.filter((text) => !recent.includes(text))
    const overlapBytes = Math.max(MIN_OVERLAP_BYTES, ...this.#missingTexts.map(({ length }) => length))
    this.#overlap = Buffer.from(recent.subarray(-overlapBytes))
  }

  get facts(): Pick<AnswerFacts, 'bodyBytes' | 'document' | 'unexpected'> {
    const whole = this.#format === 'json' ? this.#json.depth <= 0 : this.#htmlEnded
    const isDocument = this.#format === 'json' || this.#format === 'html'
    const document = isDocument ? (whole ? 'whole' : 'cut') : undefined
    return { bodyBytes: this.#bytes, document, unexpected: this.#missingTexts.length > 0 ? 'body' : undefined }
  }

  #followNesting(chunk: Buffer): void {
    const json = this.#json
    for (let index = 0; index < chunk.length; index++) {
      const byte = chunk[index]
      if (json.escaped) json.escaped = false
      else if (byte === QUOTE) json.inString = !json.inString
      else if (json.inString) json.escaped = byte === BACKSLASH
      else if (byte === OPEN_BRACE || byte === OPEN_BRACKET) json.depth++
      else if (byte === CLOSE_BRACE || byte === CLOSE_BRACKET) json.depth--
    }
  }
}

/** Guesses the body's format from its start. Returns undefined while the body has held only white space. */
function formatOf(chunk: Buffer): 'json' | 'html' | 'other' | undefined {
  const head = chunk.toString('latin1', 0, HEAD_BYTES).trimStart()
  if (head === '') return undefined
  if (/^[{[]/.test(head)) return 'json'
  return /^<(!doctype html|html)/i.test(head) ? 'html' : 'other'
}
