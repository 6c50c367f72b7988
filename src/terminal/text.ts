import { stripVTControlCharacters } from 'node:util'

const UNPRINTABLE = /(?!\n)[\p{Control}\p{Surrogate}\p{Bidi_Control}\p{Noncharacter_Code_Point}]/gu
const ZERO_WIDTH = /[\p{Nonspacing_Mark}\p{Format}]/u
const DOUBLE_WIDTH = /[\p{Emoji_Presentation}\p{sc=Han}\p{sc=Hangul}\u3000-\u30ff\uff01-\uff60]/u

/** Removes from untrusted text everything that a terminal obeys or XML forbids. Line breaks stay. */
export function printable(text: string): string {
  return stripVTControlCharacters(text).replace(/\r\n?/g, '\n').replaceAll('\t', '  ').replace(UNPRINTABLE, '\ufffd')
}

export function oneLine(text: string): string {
  return printable(text).replace(/\s+/g, ' ').trim()
}

/** Returns the last lines of a program's output, made printable. */
export function lastLines(output: string, count: number): string[] {
  const text = printable(output).trimEnd()
  const lines = text === '' ? [] : text.split('\n')
  return lines.slice(-count).map((line) => clip(line, 400))
}

function columnsOf(character: string): number {
  if (ZERO_WIDTH.test(character)) return 0
  return DOUBLE_WIDTH.test(character) ? 2 : 1
}

function widthOf(text: string): number {
  return [...text].reduce((sum, character) => sum + columnsOf(character), 0)
}

/** Cuts a line into pieces that fit, wherever the edge falls. */
export function fold(line: string, width: number): string[] {
  const pieces: string[] = []
  let piece = ''
  let used = 0
  for (const character of line) {
    const columns = columnsOf(character)
    if (used + columns > width && piece !== '') {
      pieces.push(piece)
      piece = ''
      used = 0
    }
    piece += character
    used += columns
  }
  return [...pieces, piece]
}

export function clip(line: string, width: number): string {
  return widthOf(line) <= width ? line : `${fold(line, width - 1)[0]}…`
}

/** Breaks a text at spaces into printable lines that fit. The first starts with `lead`, and the others are indented. */
export function wrap(text: string, width: number, lead = ''): string[] {
  const room = Math.max(1, width - lead.length)
  const lines: string[] = []
  for (const paragraph of printable(text).split('\n')) {
    const [first = '', ...words] = paragraph.split(' ').flatMap((word) => fold(word, room))
    let line = first
    for (const word of words) {
      if (widthOf(`${line} ${word}`) <= room) line += ` ${word}`
      else {
        lines.push(line)
        line = word
      }
    }
    lines.push(line)
  }
  return lines.map((line, index) => ((index === 0 ? lead : ' '.repeat(lead.length)) + line).trimEnd())
}

/** Joins sections with one blank line between them, leaving out the empty sections. */
export function joinSections(sections: readonly (readonly string[])[]): string {
  return sections
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.join('\n'))
    .join('\n\n')
}
