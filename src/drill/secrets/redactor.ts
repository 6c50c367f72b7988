import { unescape as unescapeUrl } from 'node:querystring'
import { stripVTControlCharacters } from 'node:util'

/** Returns the text with each secret replaced by `***`. */
export type Redact = (text: string) => string

export interface Secret {
  readonly value: string
  /** The value could be ordinary text, so it is redacted only where it follows this name, as in `pin=42`. */
  readonly onlyAfter?: string | undefined
}

/** A shorter value that is found inside a longer word is taken for a coincidence. */
const MIN_LENGTH_INSIDE_WORD = 8
/** A URL inside JSON inside a JSON log line has three layers of escapes. */
const MAX_ESCAPE_LAYERS = 3
const ESCAPE =
  /%[0-7][\da-f]|%[cd][\da-f]%[\da-f]{2}|%e[\da-f](?:%[\da-f]{2}){2}|%f[0-4](?:%[\da-f]{2}){3}|\\u[\da-f]{4}|\\x[\da-f]{2}|\\[^\w\s]|\\[nrt]|&#x[\da-f]{1,4};|&#\d{1,4};|&(?:amp|lt|gt|quot|apos);/gi
const NAMED_ESCAPES: Record<string, string> = {
  '\\n': '\n',
  '\\r': '\r',
  '\\t': '\t',
  '&amp;': '&',
  '&lt;': '<',
  '&gt;': '>',
  '&quot;': '"',
  '&apos;': "'",
}
const URL_USER = /(?<=:\/\/)[^\s/?#"']+(?=@)/g
/** Matches a row of a hex dump by its offset or its run of bytes. A secret may span rows, so every row is hidden. */
const HEX_DUMP_ROW = /(?:^[\da-f]{8}(?:: | {2})[\da-f]{2}|\b(?:[\da-f]{2} {1,2}){7}[\da-f]{2}\b).*/gim
const BETWEEN_NAME_AND_VALUE = /["']?(?:\s*(?:=>|[=:])\s*|\s+)["']?$/

/** A text with some layers of escapes undone. `offsets` maps each character, and the end, to the original text. */
interface EscapeLayer {
  readonly text: string
  readonly offsets: readonly number[]
}

/**
 * Replaces each secret, the user part of any URL, and any hex dump with `***`. Encoders differ in which characters
 * they escape, so the text is unescaped before the search, which finds every mix of URL, JSON and HTML escapes.
 */
export function redactorOf(secrets: readonly Secret[]): Redact {
  const forms = secrets.flatMap(({ value, onlyAfter }) =>
    layersOf(value).map(({ text }): Secret => ({ value: text, onlyAfter: onlyAfter?.toLowerCase() })),
  )
  return (raw) => {
    // Colour codes are removed first. A code inside a secret would defeat the search, and reports drop the code later.
    const original = stripVTControlCharacters(raw)
    const hidden = new Uint8Array(original.length)
    for (const { text, offsets } of layersOf(original)) {
      const hide = (at: number, length: number) => hidden.fill(1, offsets[at], offsets[at + length])
      for (const user of text.matchAll(URL_USER)) hide(user.index, user[0].length)
      for (const row of text.matchAll(HEX_DUMP_ROW)) hide(row.index, row[0].length)
      for (const form of forms) {
        for (let at = text.indexOf(form.value); at >= 0; at = text.indexOf(form.value, at + 1)) {
          if (isSecretAt(text, at, form)) hide(at, form.value.length)
        }
      }
    }
    return original.replace(/./gs, (character, at) => (!hidden[at] ? character : hidden[at - 1] ? '' : '***'))
  }
}

function isSecretAt(text: string, at: number, { value, onlyAfter }: Secret): boolean {
  if (onlyAfter === undefined && value.length >= MIN_LENGTH_INSIDE_WORD) return true
  if (/[a-z\d]/i.test(text.charAt(at - 1) + text.charAt(at + value.length))) return false
  if (onlyAfter === undefined) return true
  const before = text.slice(Math.max(at - onlyAfter.length - 16, 0), at).toLowerCase()
  const name = before.replace(BETWEEN_NAME_AND_VALUE, '')
  return name.endsWith(onlyAfter) && !/[a-z\d]/.test(name.charAt(name.length - onlyAfter.length - 1))
}

/**
 * Returns the text after each round of unescaping. A plus counts as a space, since HTML forms encode a space that way.
 */
function layersOf(text: string): EscapeLayer[] {
  let layer: EscapeLayer = { text, offsets: Array.from({ length: text.length + 1 }, (_, at) => at) }
  const layers = [layer]
  while (layers.length <= MAX_ESCAPE_LAYERS && layer.text.search(ESCAPE) >= 0) {
    layer = unescaped(layer)
    layers.push(layer)
  }
  return layers.map((each) => ({ ...each, text: each.text.replaceAll('+', ' ') }))
}

function unescaped(layer: EscapeLayer): EscapeLayer {
  const dropped = new Uint8Array(layer.offsets.length)
  const text = layer.text.replace(ESCAPE, (sequence, at: number) => {
    const character = characterOf(sequence)
    dropped.fill(1, at + character.length, at + sequence.length)
    return character
  })
  return { text, offsets: layer.offsets.filter((_, at) => !dropped[at]) }
}

function characterOf(sequence: string): string {
  if (sequence.startsWith('%')) return unescapeUrl(sequence)
  const [, hex, decimal] = /^(?:\\[ux]|&#x)(\w+)|^&#(\d+)/i.exec(sequence) ?? []
  if (hex ?? decimal) return String.fromCharCode(hex ? Number.parseInt(hex, 16) : Number(decimal))
  return NAMED_ESCAPES[sequence.toLowerCase()] ?? sequence.slice(1)
}
