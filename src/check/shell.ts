export interface Command {
  /** Without quotes or redirections. Expansions stay as written. A reserved word, such as `while`, stands alone. */
  words: string[]
  /** From 0. */
  line: number
  background: boolean
  /** What follows it, such as `&&`, `|` or `;`. Absent at the end of a line. */
  operator?: string
}

export const SHELL = /^(sh|bash|dash|ash|zsh|ksh)$/
export const RESERVED = new Set('if then elif else fi while until do done esac { } !'.split(' '))

const BLANK = /(?:[ \t\r]|\\\n)+|#.*/y
const REDIRECTION = /(?:\d?(<<<|<<-?|>>|[<>]&|>\||[<>])|&>>?)(?!\()[ \t]*/y
const OPERATOR = /&&|\|\||;;|\|&|[;&|()]/y
const WORD_END = /[ \t\r\n;&|()<>]/
const BRACKETS: Record<string, string> = { '(': ')', '{': '}' }

/** The simple commands of a script, in order. It accepts any text, and expands nothing. */
export function parseShell(text: string): Command[] {
  const commands: Command[] = []
  let current: Command | undefined
  let heredocs: string[] = []
  let at = 0
  let line = 0
  const moveTo = (end: number) => {
    for (; at < end; at++) if (text[at] === '\n') line++
  }
  const take = (pattern: RegExp) => {
    pattern.lastIndex = at
    const match = pattern.exec(text)
    if (match) moveTo(pattern.lastIndex)
    return match
  }
  const takeWord = () => {
    const { word, end } = readWord(text, at, WORD_END)
    moveTo(end)
    return word
  }

  while (at < text.length) {
    if (take(BLANK)) continue
    if (text[at] === '\n') {
      moveTo(at + 1)
      for (const delimiter of heredocs) while (at < text.length && take(/[^\n]*\n?/y)?.[0].trim() !== delimiter);
      heredocs = []
      current = undefined
      continue
    }
    const redirection = take(REDIRECTION)
    if (redirection) {
      const target = takeWord()
      if (redirection[1] === '<<' || redirection[1] === '<<-') heredocs.push(target)
      continue
    }
    const operator = take(OPERATOR)?.[0]
    if (operator) {
      const last = current ?? (operator === '(' ? undefined : commands.at(-1))
      if (last) Object.assign(last, { operator, background: last.background || operator === '&' })
      current = undefined
      continue
    }
    if (!current) {
      current = { words: [], line, background: false }
      commands.push(current)
    }
    current.words.push(takeWord())
    if (RESERVED.has(current.words[0] as string)) current = undefined
  }
  return commands
}

/** Splits at blanks and removes quotes, as Compose and systemd do with a command that no shell reads. */
export function splitWords(text: string): string[] {
  const words: string[] = []
  for (let at = 0; at < text.length; at++) {
    if (/\s/.test(text.charAt(at))) continue
    const { word, end } = readWord(text, at, /\s/)
    words.push(word)
    at = end
  }
  return words
}

function readWord(text: string, start: number, stop: RegExp): { word: string; end: number } {
  let word = ''
  let quoted = false
  let at = start
  while (at < text.length) {
    const char = text.charAt(at)
    const next = text.charAt(at + 1)
    let end = at + 1
    if (char === '`' || (char === '$' && next in BRACKETS) || (!quoted && '<>='.includes(char) && next === '(')) {
      end = char === '`' ? after(text, '`', at + 1) : afterBrackets(text, at + 1)
      word += text.slice(at, end)
    } else if (char === '\\') {
      end++
      if (next !== '\n') word += quoted && !'"$`\\'.includes(next) ? char + next : next
    } else if (char === '"') quoted = !quoted
    else if (char === "'" && !quoted) {
      end = after(text, "'", at + 1)
      word += text.slice(at + 1, end - 1)
    } else if (!quoted && stop.test(char)) break
    else word += char
    at = end
  }
  return { word, end: at }
}

function after(text: string, char: string, from: number): number {
  return text.indexOf(char, from) + 1 || text.length + 1
}

function afterBrackets(text: string, start: number): number {
  const open = text.charAt(start)
  let depth = 0
  for (let at = start; at < text.length; at++) {
    if (text[at] === '\\') at++
    else if (text[at] === open) depth++
    else if (text[at] === BRACKETS[open] && --depth === 0) return at + 1
  }
  return text.length
}
