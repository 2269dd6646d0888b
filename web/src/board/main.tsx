import "../shared/styles";
import "./board.css";
import { render } from "preact";
import { colourWhileGrouped } from "../compare/grouping";
import { followTable } from "../compare/view";
import { followHealth } from "../health/findings";
import { followCaptures } from "../profile/captures";
import { App } from "./App";
import { followLogs, reportActivity } from "./logs";
import { recolour } from "./selection";

followLogs();
followCaptures();
followTable();
recolour.value = colourWhileGrouped;
followHealth();
reportActivity();
render(<App />, document.body.appendChild(document.createElement("div")));
