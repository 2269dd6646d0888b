import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import { AppBar } from "../shared/AppBar";
import { Select } from "../shared/controls";
import { Boundary, Empty } from "../shared/surfaces";
import { AccountPage } from "./Account";
import { AdminPage, NewWorkspaceButton } from "./Admin";
import { checkSession, session, sessionExpired, useEvery, useFetched } from "./api";
import { DatasetPage, DatasetsPage } from "./Datasets";
import { dialog, open } from "./forms";
import { ChangeInstancePage, NewInstancePage } from "./InstanceForm";
import { InstancePage } from "./InstancePage";
import { InstancesPage } from "./InstanceTable";
import { JobPage, JobsPage } from "./Jobs";
import { MembersPage } from "./Members";
import { AuditPage, UsagePage } from "./Reports";
import { GLOBAL, go, link, route } from "./route";
import { problem, SignIn, SignInAgain } from "./SignIn";
import type { SessionView, UserView, WorkspaceView } from "./types";
import { capitalised, Heading, Loaded, plain } from "./widgets";

const SECTIONS = ["instances", "jobs", "datasets", "members", "usage", "audit"];
const LAST_WORKSPACE = "stepsight-workspace";
/** The error for a dead link. The hub writes it into the HTML of the page. */
const deadLink = document.querySelector<HTMLMetaElement>("meta[name=link-problem]")?.content;

export function App() {
  if (deadLink) return <DeadLink why={deadLink} />;
  if (problem) return <SignIn />;
  if (session.value === undefined) return <Resuming />;
  if (session.value === null) return <SignIn />;
  // The hub redirects here for a sign-in on the way to a dashboard. No other target is allowed.
  const next = new URLSearchParams(location.search).get("next") ?? "";
  if (/^\/w(\/\w[\w.-]*){2}\/?$/.test(next)) {
    location.replace(next + location.hash);
    return null;
  }
  return (
    <>
      {/* Hidden while signed out, and reset if a different user signs in. */}
      <div key={session.value.user.name} hidden={sessionExpired.value}>
        <Console user={session.value.user} />
      </div>
      {sessionExpired.value && <SignInAgain />}
    </>
  );
}

function DeadLink({ why }: { why: string }) {
  const isShare = location.pathname.startsWith("/s/");
  return (
    <>
      <AppBar tabs={[]} />
      <main class="sign-in panel">
        <Heading title={isShare ? "This dashboard cannot be shown" : "This page cannot be shown"} />
        <p role="alert">{why}</p>
        <a class="button" href="/">
          Go to the hub
        </a>
      </main>
    </>
  );
}

function Resuming() {
  const fetched = useFetched<SessionView>("session");
  useEffect(() => {
    if (fetched.data) session.value = fetched.data;
  }, [fetched.data]);
  return <main>{fetched.error && <Empty title={fetched.error} />}</main>;
}

function Console({ user }: { user: UserView }) {
  const fetched = useEvery<WorkspaceView>("workspaces");
  const workspaces = fetched.data ?? [];
  const { path, parts } = route.value;
  const [first, section = "instances"] = parts;
  const isGlobal = first === GLOBAL;
  const usual = workspaces.find(({ name }) => name === sessionStorage.getItem(LAST_WORKSPACE)) ?? workspaces[0];
  const workspace = first && !isGlobal ? workspaces.find(({ name }) => name === first) : usual;
  useEffect(() => {
    if (workspace) sessionStorage.setItem(LAST_WORKSPACE, workspace.name);
    if (workspace && !first) location.replace(link([workspace.name, "instances"]));
  }, [workspace, first]);
  useEffect(() => () => open(null), [path]);
  useEffect(() => {
    addEventListener("focus", checkSession);
    return () => removeEventListener("focus", checkSession);
  }, []);
  const home = workspace ?? usual;
  const tabs = SECTIONS.filter((name) => home && (name !== "audit" || home.role === "owner")).map((name) => ({
    title: capitalised(name),
    href: link([home.name, name]),
    current: !isGlobal && name === (section === "new" ? "instances" : section),
  }));
  if (user.admin)
    tabs.push({ title: "Admin", href: link([GLOBAL, "admin"]), current: isGlobal && section === "admin" });
  return (
    <>
      <AppBar tabs={tabs}>
        {home && (
          <Select
            label="Workspace"
            value={home.name}
            choices={plain(workspaces.map(({ name }) => name))}
            onChange={(name) => go([name, "instances"])}
          />
        )}
        <a class="button account" href={link([GLOBAL, "account"])} title="Your password and tokens; sign out">
          <span>{user.name}</span>
        </a>
      </AppBar>
      <main>
        <Boundary key={path}>
          {isGlobal ? (
            globalPage(section, user)
          ) : workspace ? (
            workspacePage(workspace, section, parts[2], parts[3])
          ) : (
            <Loaded of={fetched}>{() => <NoWorkspace user={user} asked={first} />}</Loaded>
          )}
        </Boundary>
      </main>
      {dialog.value}
    </>
  );
}

function globalPage(section: string, user: UserView): ComponentChildren {
  if (section === "account") return <AccountPage user={user} />;
  return section === "admin" && user.admin ? <AdminPage /> : <Empty title="There is no such page" />;
}

function workspacePage(workspace: WorkspaceView, section: string, name?: string, verb?: string): ComponentChildren {
  switch (section) {
    case "instances":
      if (!name) return <InstancesPage workspace={workspace} />;
      if (verb === "change") return <ChangeInstancePage workspace={workspace} name={name} />;
      return <InstancePage workspace={workspace} name={name} />;
    case "new":
      return <NewInstancePage workspace={workspace} />;
    case "jobs":
      return name ? <JobPage workspace={workspace} id={name} /> : <JobsPage workspace={workspace} />;
    case "datasets":
      return name ? <DatasetPage workspace={workspace} name={name} /> : <DatasetsPage workspace={workspace} />;
    case "members":
      return <MembersPage workspace={workspace} />;
    case "usage":
      return <UsagePage workspace={workspace} />;
    case "audit":
      return <AuditPage workspace={workspace} />;
    default:
      return <Empty title="There is no such page" />;
  }
}

function NoWorkspace({ user, asked }: { user: UserView; asked?: string }) {
  return (
    <Empty title={asked ? `You are in no workspace called ${asked}` : "You are in no workspace yet"}>
      <p>A workspace holds a team's datasets, jobs and dashboards.</p>
      {user.admin ? <NewWorkspaceButton /> : <p>Ask one of its owners to add you, as {user.name}.</p>}
    </Empty>
  );
}
