import { posix } from 'node:path'
import { Arg, Copy, DockerfileParser, Env, From, type Instruction, type ModifiableInstruction } from 'dockerfile-ast'
import { type Fact, type SourcePlace, stated } from '../fact.js'
import { splitWords } from '../shell.js'
import type { Invocation } from '../workload.js'
import { interpolate, interpolated } from './variables.js'

export interface SourceText {
  readonly text: string
  /** The place of the text's first line. */
  readonly at: SourcePlace
}

interface CopyInstruction {
  readonly sources: readonly string[]
  readonly destination: string
  /** The stage that `--from` names. It is null for an outside image, and undefined for the build context. */
  readonly from: BuildStage | null | undefined
  readonly heredoc: SourceText | undefined
}

export interface BuildStage {
  name: string | undefined
  at: SourcePlace
  /** The outside image that the chain of FROM instructions starts with. */
  base: string
  workdir: string
  shell: readonly string[]
  env: Map<string, Fact<string>>
  /** The folders that ENV instructions add to PATH. The base image's own PATH is not known. */
  path: readonly string[]
  copies: CopyInstruction[]
  entrypoint?: Invocation | undefined
  cmd?: Invocation | undefined
  stopSignal?: Fact<string> | undefined
}

const MAX_PATH_FOLDERS = 32

/** Returns each stage, with everything that it inherits from earlier stages. */
export function parseDockerfile(file: string, text: string): BuildStage[] {
  const stages: BuildStage[] = []
  const globals = new Map<string, Fact<string>>()
  let variables = globals
  const lines = text.split('\n')
  const named = (name: string) => stages.find((each) => each.name === name.toLowerCase())
  const expand = (source: string) => interpolate(source, variables).text

  for (const instruction of DockerfileParser.parse(text).getInstructions()) {
    const at = { file, line: instruction.getRange().start.line + 1 }
    const keyword = instruction.getKeyword()
    const content = instruction.getArgumentsContent()?.trim() ?? ''
    const stage = stages.at(-1)
    if (instruction instanceof From) {
      const base = interpolate(instruction.getArguments()[0]?.getValue() ?? '', globals).text
      const parent = named(base) ?? { base, workdir: '/', shell: ['/bin/sh', '-c'], env: [], path: [], copies: [] }
      const name = instruction.getBuildStage()?.toLowerCase()
      stages.push({ ...parent, name, at, env: new Map(parent.env), copies: [...parent.copies] })
      variables = new Map(parent.env)
    } else if (instruction instanceof Arg || instruction instanceof Env) {
      for (const property of instruction.getProperties()) {
        const [name, source] = [property.getName(), property.getValue()]
        const value = source === null ? globals.get(name) : interpolated(source, at, variables)
        if (stage && name === 'PATH' && keyword === 'ENV')
          stage.path = [
            ...new Set([
              ...expand(source ?? '')
                .split(':')
                .filter(posix.isAbsolute),
              ...stage.path,
            ]),
          ].slice(0, MAX_PATH_FOLDERS)
        if (value) variables.set(name, value)
        if (value && keyword === 'ENV') stage?.env.set(name, value)
      }
    } else if (!stage) continue
    else if (keyword === 'WORKDIR') stage.workdir = posix.resolve(stage.workdir, splitWords(expand(content))[0] ?? '.')
    else if (keyword === 'SHELL') stage.shell = jsonWords(content) ?? stage.shell
    else if (keyword === 'STOPSIGNAL')
      stage.stopSignal = content.includes('$') ? interpolated(content, at, variables) : stated(content, at)
    else if (keyword === 'CMD') stage.cmd = { words: jsonWords(content) ?? [...stage.shell, content], at }
    else if (keyword === 'ENTRYPOINT') {
      stage.entrypoint = { words: jsonWords(content) ?? [...stage.shell, content], at }
      if (stage.cmd && stage.cmd.at.line < stage.at.line) stage.cmd = undefined
    } else if (keyword === 'COPY' || keyword === 'ADD') {
      const given = instruction
        .getArguments()
        .map((each) => each.getValue())
        .join(' ')
      const words = (jsonWords(given) ?? splitWords(given)).map(expand)
      const from = (instruction as ModifiableInstruction)
        .getFlags()
        .find((flag) => flag.getName() === 'from')
        ?.getValue()
      const heredoc = heredocOf(instruction, lines, file)
      stage.copies.push({
        sources: words.slice(0, -1),
        destination: posix.resolve(stage.workdir, (heredoc ? words[1] : words.at(-1)) ?? '.'),
        from: from ? (named(from) ?? stages[Number(from)] ?? null) : undefined,
        heredoc,
      })
    }
  }
  return stages
}

function heredocOf(instruction: Instruction, lines: string[], file: string): SourceText | undefined {
  const range = instruction instanceof Copy ? instruction.getHeredocs()[0]?.getContentRange() : undefined
  if (!range) return undefined
  return {
    text: lines.slice(range.start.line, range.end.line + 1).join('\n'),
    at: { file, line: range.start.line + 1 },
  }
}

/** Docker takes whatever is not a JSON list of strings as shell form, a list in single quotes included. */
function jsonWords(content: string): string[] | undefined {
  if (!content.startsWith('[')) return undefined
  try {
    const words: unknown[] = JSON.parse(content)
    return words.every((word) => typeof word === 'string') ? words : undefined
  } catch {
    return undefined
  }
}
