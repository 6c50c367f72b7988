import { readdirSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, test } from 'vitest'
import { ENTRIES } from '../../scripts/build/entries.js'
import { ROOT } from '../support/service.js'
import { compile, type Snippet } from './compile.js'
import { captures, read, SOURCES } from './sources.js'

const sorted = (names: string[]) => [...new Set(names)].sort()
const codeIn = (text: string) => captures(text, /`([^`]+)`/g)

/** The cells of each table row that begins with a name in backticks. */
const rowsOf = (text: string) => captures(text, /^\| (`.*) \|$/gm).map((row) => row.split(' | '))
const namesIn = (text: string) => rowsOf(text).flatMap(([names]) => codeIn(names))

/** The text under each heading of this level, by its title. */
function sectionsOf(text: string, level: '##' | '###'): Record<string, string> {
  const sections = text.split(`\n${level} `).slice(1)
  return Object.fromEntries(sections.map((section) => [section.slice(0, section.indexOf('\n')), section]))
}

/** The values and types that a built declaration file exports. */
function exportsOf(path: string): string[] {
  const text = read(path)
  const declared = captures(text, /^export (?:declare )?(?:abstract )?(?:function|class|const|interface|type) (\w+)/gm)
  const listed = captures(text, /^export (?:type )?\{([^}]*)\}/gm).flatMap((list) => captures(list, /(\w+)\s*(?:,|$)/g))
  const passedOn = captures(text, /^export (?:type )?\* from '(.+)\.js'/gm)
  return [...declared, ...listed, ...passedOn.flatMap((from) => exportsOf(join(dirname(path), `${from}.d.ts`)))]
}

const reference = sectionsOf(read('docs/reference.md'), '##')
const exported = Object.entries(ENTRIES).flatMap(([entry, module]) =>
  exportsOf(`build/${module}.d.ts`).map((name) => ({
    name,
    from: entry === 'index' ? 'lameduck' : `lameduck/${entry}`,
  })),
)

test('the reference lists the exports of every entry point, and no others', () => {
  const listed = Object.entries(sectionsOf(reference.Exports, '###')).flatMap(([title, section]) =>
    rowsOf(section).flatMap(([names, second]) => {
      // The entry points are in the heading, or else in the table's second column.
      const entries = codeIn(title.includes('`') ? title : second)
      return entries.flatMap((from) => codeIn(names).map((name) => `${from}: ${name}`))
    }),
  )
  expect(sorted(listed)).toEqual(sorted(exported.map(({ name, from }) => `${from}: ${name}`)))
})

test('the reference lists the methods and options that the types have, and no others', () => {
  const sections = { ...sectionsOf(reference.Methods, '###'), ...sectionsOf(reference.Options, '###') }
  const snippets = Object.entries(sections).map(([title, section]): Snippet => {
    const [name, ...parameters] = captures(title, /(\w+)/g)
    const type = parameters.length > 0 ? `${name}<${parameters.map(() => 'any')}>` : name
    const from = exported.find((each) => each.name === name)?.from
    const keys = namesIn(section).map((key) => `${key}: true`)
    // The compiler refuses this object if it lacks a key of the type, or has another.
    const code = `import type { ${name} } from '${from}'\nexport const listed: Record<keyof ${type}, true> = { ${keys} }`
    return { page: name, line: 1, extension: 'ts', code }
  })
  const optionTypes = exported.map(({ name }) => name).filter((name) => name.endsWith('Options'))
  expect(sorted(snippets.map(({ page }) => page))).toEqual(sorted([...optionTypes, 'Lifecycle', 'Store']))
  expect(compile(snippets)).toEqual([])
})

test('the reference lists the variables and error codes in the source, and no others', () => {
  const used = SOURCES.flatMap((path) => captures(read(path), /(?:'|env\.)(LAMEDUCK_[A-Z_]+)/g))
  const listed = [...namesIn(reference.Variables), ...namesIn(reference['Error codes'])]
  expect(listed.sort()).toEqual(sorted(used))
})

test('the table of versions gives the oldest version of each library that CI runs', () => {
  const sets = readdirSync(join(ROOT, '.ci/oldest-versions')).map((name) => read(`.ci/oldest-versions/${name}`))
  const script = sets.join('\n')
  const specs = [
    // One row stands for all of Nest's packages.
    ...captures(script, /^use (.+)/gm)
      .flatMap((line) => line.split(' '))
      .filter((spec) => !/^@nestjs\/(?!core@)/.test(spec)),
    ...captures(script, /install-prisma (\S+)/g).map((version) => `prisma@${version}`),
    `@confluentinc/kafka-javascript@${captures(read('.ci/install-confluent'), /(\d+\.\d+\.\d+)/g)[0]}`,
  ]
  // The oldest version of a package comes last, and so replaces the others.
  specs.sort((a, b) => b.localeCompare(a, 'en', { numeric: true }))
  const oldest = Object.fromEntries(specs.map((spec) => spec.split(/(?<=.)@/)))
  const rows = rowsOf(read('docs/versions.md'))
  expect(Object.fromEntries(rows.map(([name, , , tested]) => [codeIn(name)[0], tested.split(' ')[0]]))).toEqual(oldest)
})
